"""The report folder. It may be the user's own, so we touch only files that we wrote."""

import re
from pathlib import Path

from cudabuild._util import files
from cudabuild._util.documents import as_json, load_document
from cudabuild._util.errors import CudabuildError
from cudabuild.report.model import REPORT_FORMAT, REPORT_VERSION, Report
from cudabuild.report.records import RECORDS_VERSION, Bundle

REPORT_JSON = "report.json"
RENDERINGS = ("report.md", "report.html")
# Every report file of ours has this in its first bytes.
MARK = REPORT_FORMAT

_RECORDS = "cudabuild-records"
_INDEX = "index.json"
_BUNDLE_NAME = re.compile(r"(build|call)-[0-9a-f]{20}\.json")
_REBUILD = "build again to write a new one"


def load_report(path: Path) -> Report:
    return load_document(path, REPORT_FORMAT, Report, REPORT_VERSION, _REBUILD)


class ReportFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._records = path / _RECORDS
        self.journal = self._records / "journal"

    def exists(self) -> bool:
        return self.has_records() or (self.path / REPORT_JSON).exists()

    def has_records(self) -> bool:
        return bool(self.bundle_paths())

    def bundles(self) -> dict[Path, Bundle]:
        fix = f"delete {self._records} and build again"
        return {
            path: load_document(path, _RECORDS, Bundle, RECORDS_VERSION, fix)
            for path in self.bundle_paths()
        }

    def lost(self) -> list[str]:
        """The names of records that were here at the end of a build, and that we did not remove."""
        return sorted(self._index().difference(path.name for path in self.bundle_paths()))

    def write_index(self) -> None:
        """At the end of a build, so that a file that the folder loses from then on is missed."""
        present = (path.name for path in self.bundle_paths())
        files.save(self._records / _INDEX, sorted(self._index().union(present)))

    def remove(self, path: Path) -> None:
        if path.name in (listed := self._index()):
            files.save(self._records / _INDEX, sorted(listed - {path.name}))
        path.unlink(missing_ok=True)

    def bundle_path(self, owner: object, *, whole_build: bool) -> Path:
        return self._records / f"{'build' if whole_build else 'call'}-{files.digest(owner)}.json"

    def save(self, owner: object, bundle: Bundle) -> None:
        files.save(self.bundle_path(owner, whole_build=bundle.whole_build), bundle)

    def write(self, name: str, text: str) -> None:
        path = self.path / name
        if not self._is_free_or_ours(path):
            raise CudabuildError(
                f"{path} was not written by cudabuild, and would be lost",
                "move it away, or choose another report-dir",
            )
        files.write(path, text)

    def write_report(self, report: Report) -> None:
        """Replace report.json, and remove the renderings of the report before."""
        self.write(REPORT_JSON, as_json(report))
        for name in RENDERINGS:
            if self._is_free_or_ours(self.path / name):
                (self.path / name).unlink(missing_ok=True)

    def _index(self) -> set[str]:
        return files.load_cached(self._records / _INDEX, set[str]) or set()

    def bundle_paths(self) -> list[Path]:
        return sorted(p for p in self._records.glob("*.json") if _BUNDLE_NAME.fullmatch(p.name))

    @staticmethod
    def _is_free_or_ours(path: Path) -> bool:
        if not path.is_file():
            return True
        with path.open("rb") as stream:
            head = stream.read(512)
        # One that is cut off before the mark ends is ours too.
        return MARK.encode() in head or f'{{\n "format": "{MARK}'.encode().startswith(head)
