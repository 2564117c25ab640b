"""The report folder. It may be the user's own, so we touch only files that we wrote."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from cudabuild._util import files
from cudabuild._util.documents import as_json, load_document
from cudabuild._util.errors import CudabuildError
from cudabuild.report.model import REPORT_FORMAT, REPORT_VERSION, Gap, Report, is_deleted
from cudabuild.report.records import RECORDS_VERSION, Bundle

REPORT_JSON = "report.json"
RENDERINGS = ("report.md", "report.html")
# Every report file of ours has this in its first bytes.
MARK = REPORT_FORMAT
RUN_ID_VARIABLE = "_CUDABUILD_RUN_ID"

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

    def has_records(self) -> bool:
        return bool(self._bundle_paths())

    def bundles(self) -> dict[Path, Bundle]:
        fix = f"delete {self._records} and build again"
        return {
            path: load_document(path, _RECORDS, Bundle, RECORDS_VERSION, fix)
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
                current.append(_unless_outdated(bundle, latest[tuple(bundle.sources)]))
        if lost := sorted(self._index().difference(path.name for path in self._bundle_paths())):
            reason = f"the report folder has lost its record {lost[0]}"
            gap = Gap(reason=reason, fix="copy it whole, or clean, delete it and build again")
            current.append(Bundle(root=str(root), whole_build=True, gaps=[gap]))
        return current

    def write_index(self) -> None:
        """At the end of a build, so that a file that the folder loses from then on is missed."""
        present = (path.name for path in self._bundle_paths())
        files.save(self._records / _INDEX, sorted(self._index().union(present)))

    def remove(self, path: Path) -> None:
        if path.name in (listed := self._index()):
            files.save(self._records / _INDEX, sorted(listed - {path.name}))
        path.unlink(missing_ok=True)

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
                self.remove(path)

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
    output = Path(bundle.output or "")
    if bundle is newest or (bundle.run and bundle.run == newest.run) or output.exists():
        return False
    # Without an object it may still be a failed compile, or another variant of the source.
    flags = [[record.info.flags for record in side.records] for side in (bundle, newest)]
    replaced = bundle.records and (flags[0] == flags[1] or _is_older_source(bundle, newest))
    return bool(replaced) or not output.parent.exists()


def _is_older_source(bundle: Bundle, newest: Bundle) -> bool:
    now = {path: digest for r in newest.records for path, digest in r.info.inputs.items()}
    then = (item for record in bundle.records for item in record.info.inputs.items())
    return any(now.get(path, digest) != digest for path, digest in then)


def _unless_outdated(bundle: Bundle, newest: Bundle) -> Bundle:
    name = os.path.basename(bundle.output or "")
    objects = [
        record for record in bundle.records if record.output.endswith(".o") and bundle.sources
    ]
    if any(files.file_digest(r.output) not in (None, r.output_digest) for r in objects):
        reason = f"its object {name} was rebuilt without cudabuild"
    elif _is_older_source(bundle, newest):
        reason = f"its other object, {name}, was built from an older version"
    else:
        return bundle
    fix = "delete that object, and if the build needs it, build it through cudabuild"
    gap = Gap(reason=reason, fix=fix, source=bundle.sources[0])
    return msgspec.structs.replace(bundle, records=[], gaps=[gap])
