"""The manifests on disk, one file each, so that parallel steps never write the same file."""

import contextlib
import re
from pathlib import Path

from msgspec.structs import replace

from cudabuild._util import files
from cudabuild._util.documents import load_document
from cudabuild._util.errors import CudabuildError
from cudabuild.model.report_folder import MANIFEST_NAME, ReportFolder
from cudabuild.records.manifest import FORMAT, VERSION, Kind, Manifest
from cudabuild.records.migration import Version1, from_version_1

_INDEX = "index.json"


def name_of(kind: Kind, owner: object) -> str:
    """A manifest replaces the last one with the same owner."""
    return f"{'call' if kind == 'call' else 'build'}-{files.digest(owner)}.json"


class Store:
    def __init__(self, report_dir: Path) -> None:
        self._report_dir, self._folder = report_dir, ReportFolder(report_dir).records

    def names(self) -> list[str]:
        found = (path.name for path in self._folder.glob("*.json"))
        return sorted(name for name in found if re.fullmatch(MANIFEST_NAME, name))

    def path(self, name: str) -> Path:
        return self._folder / name

    def manifests(self) -> dict[str, Manifest]:
        loaded = {}
        for name in self.names():
            with contextlib.suppress(FileNotFoundError):  # a parallel call has just moved it
                loaded[name] = self._load(name)
        return loaded

    def find(self, name: str) -> Manifest | None:
        """None if it is missing or damaged."""
        try:
            return self._load(name)
        except (CudabuildError, OSError):
            return None

    def save(self, name: str, manifest: Manifest) -> None:
        # Sources share most of their headers, so the manifest lists each once.
        outside = dict(manifest.outside)
        for record in manifest.records:
            outside |= record.outside
        records = [replace(record, outside={}) for record in manifest.records]
        files.save(self._folder / name, replace(manifest, records=records, outside=outside))

    def remove(self, name: str) -> None:
        if name in (listed := self._index()):
            files.save(self._folder / _INDEX, sorted(listed - {name}))
        (self._folder / name).unlink(missing_ok=True)

    def write_index(self) -> None:
        """At the end of a build, so that a file that the folder loses from then on is missed."""
        files.save(self._folder / _INDEX, sorted(self._index().union(self.names())))

    def lost(self) -> list[str]:
        """The manifests that were here at the end of a build, and that we did not remove."""
        return sorted(self._index().difference(self.names()))

    def _load(self, name: str) -> Manifest:
        path, fix = self._folder / name, f"delete {self._folder} and build again"
        manifest = load_document(path, FORMAT, Manifest, VERSION, fix, is_private=True)
        if manifest.version == VERSION:
            return manifest
        old = load_document(path, FORMAT, Version1, VERSION, fix)
        return from_version_1(manifest, old, self._report_dir)

    def _index(self) -> set[str]:
        return files.load_cached(self._folder / _INDEX, set[str]) or set()
