"""A report folder's records on disk, one file each, so that parallel steps never write the same."""

import contextlib
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from cudabuild._util import files
from cudabuild._util.documents import load_document
from cudabuild._util.errors import CudabuildError
from cudabuild.model.report_folder import MANIFEST_NAME, ReportFolder
from cudabuild.records.manifests import Build, Manifest, Run, Snapshot
from cudabuild.records.notes import FORMAT, VERSION, Document, Note

_NOTE_NAME = r"[0-9a-f]+-[0-9a-f]{20}\.json"
_SECONDS_OF_GRACE = 60


class Store:
    """It reads the folder once, on first use. One that `repairs` removes what is damaged."""

    def __init__(self, report_dir: Path, *, repairs: bool = False) -> None:
        self._report_dir, self._repairs = report_dir, repairs
        self.folder = ReportFolder(report_dir).records
        self._index, self._snapshot = self.folder / "index.json", self.folder / "snapshot.json"
        self._mark = self.folder / "created"
        self._migrated: list[str] = []  # manifests of an older format
        self._unwritten: set[str] = set()  # and their notes

    @property
    def manifests(self) -> dict[str, Manifest]:
        return self._contents[0]

    @property
    def notes(self) -> dict[str, Note]:
        return self._contents[1]

    @property
    def snapshot(self) -> Snapshot:
        return self._contents[2]

    @cached_property
    def folder_id(self) -> str:
        """It differs in a copy of the folder, where a file that is absent was not deleted."""
        with contextlib.suppress(OSError):
            return files.digest(str(self._report_dir.resolve()), self._mark.stat().st_ctime_ns)
        return "none"

    def create(self) -> str:
        """Returns the folder's id."""
        if not self._mark.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                self._mark.touch(exist_ok=False)
            vars(self).pop("folder_id", None)
        return self.folder_id

    def find(self, name: str) -> Manifest | None:
        """Without reading the rest. None if it is missing, damaged or of an older format."""
        found: Manifest | None = self._if_sound(self.folder / name, Manifest)
        return found

    def find_note(self, key: str) -> Note | None:
        found: Note | None = self._if_sound(self._path_of(key), Note)
        return found

    def save(self, name: str, manifest: Manifest) -> None:
        if "_contents" in vars(self):
            for key in self._unwritten.intersection(named_notes(manifest)):
                self.add(self.notes[key])
            self.manifests[name] = manifest
        files.save(self.folder / name, manifest)

    def add(self, note: Note) -> str:
        """Returns its key."""
        key, known = note.key(), self.notes if "_contents" in vars(self) else {}
        if key not in known or key in self._unwritten:
            known[key] = note
            files.save(self._path_of(key), note)
            self._unwritten.discard(key)
        return key

    def remove(self, name: str) -> None:
        if name in (listed := self._listed()):
            files.save(self._index, sorted(listed - {name}))
        (self.folder / name).unlink(missing_ok=True)
        if "_contents" in vars(self):
            self.manifests.pop(name, None)

    def collect(self, garbage: Iterable[str]) -> None:
        """A new note stays, since a step that runs beside us may be about to name it."""
        for path in map(self._path_of, garbage):
            with contextlib.suppress(OSError):
                if time.time() - path.stat().st_mtime > _SECONDS_OF_GRACE:
                    path.unlink()

    def save_snapshot(self, snapshot: Snapshot) -> None:
        for key in list(self._unwritten):
            self.add(self.notes[key])
        files.save(self._snapshot, snapshot)
        for name in self.manifests.keys() & self._migrated:
            self.save(name, self.manifests[name])

    def write_index(self) -> None:
        """At the end of a build, so that a file that the folder loses from then on is missed."""
        files.save(self._index, sorted(self._listed().union(self.manifests)))

    def lost(self) -> list[str]:
        """The files that were here at the end of a build, and that we did not remove."""
        every = self.manifests.values()
        keys = {key for manifest in every for key in named_notes(manifest)}
        lost = [
            *self._listed() - self.manifests.keys(),
            *(f"notes/{key}.json" for key in keys - self.notes.keys()),
        ]
        was_sealed = any(isinstance(self.manifests.get(n), Build | Run) for n in self._listed())
        if was_sealed and not self._migrated and not self._snapshot.exists():
            lost.append(self._snapshot.name)
        return sorted(lost)

    @cached_property
    def _contents(self) -> tuple[dict[str, Manifest], dict[str, Note], Snapshot]:
        heads = {path: head.version for path, head in self._each("*.json", MANIFEST_NAME, Document)}
        manifests = {
            path.name: manifest
            for path, manifest in self._loaded([p for p in heads if heads[p] == VERSION], Manifest)
        }
        notes = {path.stem: note for path, note in self._each("notes/*.json", _NOTE_NAME, Note)}
        snapshot = next((found for _, found in self._loaded([self._snapshot], Snapshot)), None)
        if older := [path for path, version in heads.items() if version < VERSION]:
            from cudabuild.records.migration import OldManifest, migrate

            old = {path.name: found for path, found in self._loaded(older, OldManifest)}
            new, their_notes, listed = migrate(old, self._report_dir)
            self._migrated, snapshot = list(old), snapshot or Snapshot(files=listed)
            self._unwritten = their_notes.keys() - notes.keys()
            manifests, notes = manifests | new, notes | their_notes
        return manifests, notes, snapshot or Snapshot()

    def _each(self, glob: str, name: str, shape: Any) -> Iterator[tuple[Path, Any]]:
        paths = sorted(path for path in self.folder.glob(glob) if re.fullmatch(name, path.name))
        return self._loaded(paths, shape)

    def _loaded(self, paths: Sequence[Path], shape: Any) -> Iterator[tuple[Path, Any]]:
        for path in paths:
            try:
                yield path, self._load(path, shape)
            except FileNotFoundError:
                continue
            except CudabuildError:
                if not self._repairs:
                    raise
                files.save(self._index, sorted(self._listed() - {path.name}))
                path.unlink()

    def _load(self, path: Path, shape: Any) -> Any:
        fix = f"delete {self.folder} and build again"
        return load_document(path, FORMAT, shape, VERSION, fix, is_private=True)

    def _if_sound(self, path: Path, shape: Any) -> Any:
        with contextlib.suppress(CudabuildError, OSError):
            found = self._load(path, shape)
            return found if found.version == VERSION else None
        return None

    def _path_of(self, key: str) -> Path:
        return self.folder / "notes" / f"{key}.json"

    def _listed(self) -> set[str]:
        return files.load_cached(self._index, set[str]) or set()


def named_notes(manifest: Manifest) -> list[str]:
    return [*manifest.notes, *(manifest.unfiled if isinstance(manifest, Run) else ())]
