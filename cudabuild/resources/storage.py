"""The report folder. It may be the user's own, so we touch only files that we wrote."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from cudabuild import files
from cudabuild.errors import CudabuildError
from cudabuild.resources.model import REPORT_FORMAT, REPORT_VERSION, Gap, Report, is_deleted
from cudabuild.resources.records import RECORDS_VERSION, Bundle

REPORT_JSON = "report.json"
RENDERINGS = ("report.md", "report.html")
# Every report file of ours has this in its first bytes.
MARK = REPORT_FORMAT
RUN_ID_VARIABLE = "_CUDABUILD_RUN_ID"

_RECORDS = "cudabuild-records"
_BUNDLE_NAME = re.compile(r"(build|call)-[0-9a-f]{20}\.json")
_REBUILD = "build again to write a new one"


def encode_report(report: Report) -> str:
    return msgspec.json.format(msgspec.json.encode(report), indent=1).decode() + "\n"


def load_report(path: Path) -> Report:
    return files.load_document(path, {REPORT_FORMAT: Report}, REPORT_VERSION, _REBUILD)


class ReportFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._records = path / _RECORDS

    def has_records(self) -> bool:
        return bool(self._bundle_paths())

    def bundles(self) -> dict[Path, Bundle]:
        fix = f"delete {self._records} and build again"
        return {
            path: files.load_document(path, {_RECORDS: Bundle}, RECORDS_VERSION, fix)
            for path in self._bundle_paths()
        }

    def current_bundles(self, root: Path) -> list[Bundle]:
        """Without what single calls left behind for sources or objects that are no more."""
        enclosing_run = os.environ.get(RUN_ID_VARIABLE, "")
        bundles = [
            b for b in self.bundles().values() if not b.whole_build or b.run != enclosing_run
        ]
        latest = {tuple(b.sources): b for b in sorted(bundles, key=lambda b: b.written)}
        current = []
        for bundle in bundles:
            # Elsewhere, as in a downloaded artifact, missing files prove nothing.
            if bundle.whole_build or bundle.root != str(root):
                current.append(bundle)
            elif not _is_left_over(bundle, latest[tuple(bundle.sources)], root):
                current.append(_unless_overwritten(bundle))
        return current

    def bundle_path(self, owner: object, *, whole_build: bool) -> Path:
        return self._records / f"{'build' if whole_build else 'call'}-{files.digest(owner)}.json"

    def save(self, owner: object, bundle: Bundle) -> None:
        files.save(self.bundle_path(owner, whole_build=bundle.whole_build), bundle)

    def supersede(self, owner: object, sources: Iterable[str]) -> None:
        """Forget what other builds said about sources that `owner` has now built."""
        built, own = set(sources), self.bundle_path(owner, whole_build=True)
        enclosing_run = os.environ.get(RUN_ID_VARIABLE)
        for path in self._bundle_paths():
            other = files.load_cached(path, Bundle) if path != own else None
            if path == own or (other and enclosing_run and other.run == enclosing_run):
                continue
            if not other or not other.sources or built.intersection(other.sources):
                path.unlink(missing_ok=True)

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
        self.write(REPORT_JSON, encode_report(report))
        for name in RENDERINGS:
            if self._is_free_or_ours(self.path / name):
                (self.path / name).unlink(missing_ok=True)

    def _bundle_paths(self) -> list[Path]:
        return sorted(p for p in self._records.glob("*.json") if _BUNDLE_NAME.fullmatch(p.name))

    @staticmethod
    def _is_free_or_ours(path: Path) -> bool:
        if not path.is_file():
            return True
        with path.open("rb") as stream:
            head = stream.read(512)
        # One that is cut off before the mark ends is ours too.
        return MARK.encode() in head or f'{{\n "format": "{MARK}'.encode().startswith(head)


def _is_left_over(bundle: Bundle, newest: Bundle, root: Path) -> bool:
    if not bundle.transient and any(is_deleted(source, root) for source in bundle.sources):
        return True
    same_run = bundle.run is not None and bundle.run == newest.run
    return not (bundle is newest or same_run or os.path.exists(bundle.output or ""))


def _unless_overwritten(bundle: Bundle) -> Bundle:
    now = files.file_digest(bundle.output) if bundle.output and bundle.output_digest else None
    if now in (None, bundle.output_digest):
        return bundle
    gap = Gap(
        reason="its object was rebuilt without cudabuild",
        fix="delete the object, and build it through cudabuild",
        source=next(iter(bundle.sources), None),
    )
    return msgspec.structs.replace(bundle, records=[], gaps=[gap])
