"""Gather the evidence for the join from a report folder and the tree around it."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path

from msgspec.structs import replace

from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import is_within, some_of
from cudabuild.freshness.store import REVISION
from cudabuild.model.operations import Selection
from cudabuild.model.report import Gap
from cudabuild.records.join import Evidence, Joined, holders_of, join
from cudabuild.records.manifests import Build, Call, FinishedFile, Load, Run, Snapshot, Stale
from cudabuild.records.notes import Note, located, portable
from cudabuild.records.outputs import Outputs, read_fatbins
from cudabuild.records.staleness import Staleness
from cudabuild.records.store import Store, named_notes
from cudabuild.settings.config import Config

_MARKS_OF_A_TREE = ("CMakeCache.txt", "meson-private")


class Survey:
    """A report folder and the files that it speaks for, at one moment.

    Only the project's own folder `is_live`. Any other, such as one job's of a matrix, is taken
    as it was at the end of its build.
    """

    def __init__(
        self,
        store: Store,
        config: Config,
        *,
        is_live: bool = True,
        present: list[FinishedFile] | None = None,
    ) -> None:
        self.store, self.config, self.is_live = store, config, is_live
        self.staleness, self.why_stale = Staleness(config), cache(self._why_stale)
        every = store.manifests.values()
        self.run = next((manifest for manifest in every if isinstance(manifest, Run)), None)
        self.calls = [manifest for manifest in every if isinstance(manifest, Call)]
        self._is_wrapped = bool(self.run or self.calls)
        self.made = {path for m in every if isinstance(m, Build | Run) for path in m.made}
        self._outputs = Outputs(config, searches=is_live and self._is_wrapped)
        self.search = self._outputs.search
        if present is not None:
            self.present = present
        self._called = {key for call in self.calls for key in call.notes}
        self._roots = {m.root for m in every if isinstance(m, Run | Call)}

    @cached_property
    def owned(self) -> list[Build | Load]:
        """A load goes with its source, while a build's module still has that code."""
        every = self.store.manifests.values()
        loads = [m for m in every if isinstance(m, Load) and not self._is_orphan(m)]
        return [*(m for m in every if isinstance(m, Build)), *loads]

    @cached_property
    def paths(self) -> list[str]:
        """Of the files that may hold device code."""
        paths, config = set(self.made), self.config
        if self._is_wrapped:
            tops = {config.root_folder, *_build_trees(self.store.notes.values(), config)}
            paths.update(portable(path, config) for path in self.search.binaries(tops))
            paths.update(self._call_outputs, (file.path for file in self.store.snapshot.files))
        return sorted(path for path in paths if not self.is_excluded(path))

    @cached_property
    def present(self) -> list[FinishedFile]:
        """The finished files as they are now."""
        if not self.is_live:
            return []
        notes, outputs = self.store.notes.values(), self._call_outputs
        records = (note.record for note in notes)
        known = {r.fatbin for r in records if r.lto_archs or any(f.kernels for f in r.figures)}
        found = [self._outputs.look_into(p, known, is_output=p in outputs) for p in self.paths]
        self._outputs.remember()
        noted = {n.record.fatbin for n in notes if n.origin != "file" or n.revision == REVISION}
        return [
            replace(self._read(file, noted), folder_id=self.store.folder_id)
            for file in found
            if file and (file.fatbins or file.digest or file.unreadable)
        ]

    @cached_property
    def absent(self) -> list[FinishedFile]:
        """Of those that the last build saw."""
        return [
            file
            for file in self.store.snapshot.files
            if (self._is_wrapped or file.path in self.made)
            and not self.is_excluded(file.path)
            and not (self.is_live and self.exists(file.path))
        ]

    @cached_property
    def files(self) -> list[FinishedFile]:
        """One that is absent from a copy of the folder is still there in the job that built it."""
        return [*self.present, *(file for file in self.absent if self.is_copy(file.folder_id))]

    @cached_property
    def joined(self) -> Joined:
        files, notes, run = self.files, self.store.notes, self.run or Run(root="")
        compiled, unfiled = [*self._owned_notes, *run.notes], list(run.unfiled)
        removed = list(holders_of(notes, self.absent)[0] if self.absent else ())
        for call in self.calls:
            is_own = is_within(located(call.output, self.config), self.config.root)
            for key in filter(notes.__contains__, call.notes):
                if self.is_copy(call.folder_id):
                    compiled.append(key)
                elif is_own and not self.exists(call.output) and self.why_stale(key):
                    removed.append(key)
                else:
                    unfiled.append(key)

        def counted(keys: Iterable[str]) -> list[str]:
            found = ((key, notes[key].call) for key in keys if key in notes)
            return [key for key, call in found if not (call and self.is_excluded(call.output))]

        return join(
            Evidence(notes, self.why_stale, files, *map(counted, (compiled, unfiled, removed)))
        )

    def _why_stale(self, key: str) -> Stale | None:
        """The gate itself holds the last setuptools or CMake build, and loads, against the tree."""
        note, run, then = self.store.notes[key], self.run or Run(root=""), self.store.snapshot.stale
        if key in self._owned_notes or (note.call and not self.is_live and key not in then):
            return None
        if key in then and (not self.is_live or self._lacks_files_of_its_job):
            return then[key]
        is_last, info = key in self._called or key in run.notes, note.record.info
        reason = self.staleness.of_note(note, None if is_last else run)
        # A generated source that is missing gives no reason, since another job lacks it too.
        can_tell = reason or not (is_last or self._lacks_files_of_its_job)
        is_own = self.config.root_folder in self._roots or not note.call
        if can_tell and is_own and info.source in info.inputs and self._is_deleted(info.source):
            return Stale("its source was deleted", is_deleted=True)
        ships = Selection(sources=list(self.config.settings.ships_unoptimized))
        is_debug = (
            info.source
            and info.unoptimized_by
            and not (ships.sources and ships.has_source(info.source))
        )
        # A debug build's files give way to a release build's, as old code does.
        return Stale(reason) if reason or (is_debug and key not in run.unfiled) else None

    def gaps(self) -> Iterator[Gap]:
        """Those that belong to no single manifest."""
        if lost := self.store.lost():
            reason = f"the report folder has lost its record {lost[0]}"
            yield Gap(reason=reason, fix="copy it whole, or clean, delete it and build again")
        for call in self.calls:
            if not self.is_excluded(call.output):
                yield from (gap for gap in call.gaps if not self._is_deleted(gap.source, call.root))
        if not self.is_live:
            return
        then, now = self.store.snapshot.exclude, self.config.settings.exclude
        if back := [p for p in then if p not in now] + [
            p for p in now if p[:1] == "!" and p not in then
        ]:
            reason = f"the last build did not look at the files that {some_of(back)} excluded"
            yield Gap(reason=reason, fix="build again")
        for manifest in self.owned:
            if reason_outside := self.staleness.outside(manifest.provenance):
                yield Gap(reason=f"{reason_outside} since the build read it", fix="build again")

    def seal(self, name: str, *, forgets_absent: bool = False) -> None:
        """Write the snapshot, and then the manifest of the whole build that has ended."""
        store, stays = self.store, self.made
        store.create()
        if forgets_absent:
            self.absent = [file for file in self.absent if file.path in stays]
        joined = self.joined
        absent = (
            file
            for file in self.absent
            if self.is_copy(file.folder_id) or file.path in stays or not joined.holders
        )
        # A later `run` may find these, and must know their code for old.
        looked_at = set(self.paths)
        others = (
            f for f in store.snapshot.files if f.path not in looked_at and self.exists(f.path)
        )
        files = [*self.present, *absent, *others]
        keys = {*joined.holders, *(k for m in store.manifests.values() for k in named_notes(m))}
        stale = {
            key: why for key in sorted(keys & store.notes.keys()) if (why := self.why_stale(key))
        }
        store.save_snapshot(
            Snapshot(files=files, stale=stale, exclude=self.config.settings.exclude)
        )
        store.save(name, store.manifests[name])
        store.write_index()
        self.collect_garbage(files)

    def collect_garbage(self, files: Sequence[FinishedFile]) -> None:
        """The notes that no manifest names and none of the `files` needs. No verdict changes."""
        notes, twins = self.store.notes, self.joined.twins
        needed = notes.keys() & {k for m in self.store.manifests.values() for k in named_notes(m)}
        needed.update(holders_of(notes, files, needed)[0].keys() - twins.keys(), twins.values())
        hashes = {digest for file in files for digest in file.fatbins}
        linked = {digest for key in needed for digest in notes[key].record.linked_digests}
        self.store.collect(
            key
            for key, note in notes.items()
            if key not in needed
            and not (note.origin == "file" and note.record.fatbin in hashes)
            and note.record.output_digest not in linked
        )

    def sources_of(self, load: Load) -> set[str | None]:
        notes = (self.store.notes[key] for key in load.notes if key in self.store.notes)
        return {*(note.source for note in notes), *(gap.source for gap in load.gaps)}

    def exists(self, path: str) -> bool:
        return os.path.exists(located(path, self.config))

    def is_excluded(self, path: str) -> bool:
        return self.search.is_excluded(located(path, self.config))

    @cached_property
    def _owned_notes(self) -> dict[str, None]:
        return dict.fromkeys(key for manifest in self.owned for key in manifest.notes)

    @cached_property
    def _call_outputs(self) -> set[str]:
        return {note.call.output for note in self.store.notes.values() if note.call}

    @cached_property
    def _lacks_files_of_its_job(self) -> bool:
        return any(self.is_copy(file.folder_id) for file in self.absent)

    def is_copy(self, folder_id: str) -> bool:
        return not self.is_live or folder_id != self.store.folder_id

    def _is_deleted(self, source: str | None, root: str | None = None) -> bool:
        """Another checkout may lack a submodule, or the folders beside the project."""
        if not source or not self.is_live or root not in (None, self.config.root_folder):
            return False
        is_here = not source.startswith("../") or (self.config.root / source).parent.is_dir()
        return is_here and self.staleness.tree.is_deleted(source)

    def _is_orphan(self, load: Load) -> bool:
        return any(
            self._is_deleted(path, load.root) for path in (load.origin, *self.sources_of(load))
        )

    def _read(self, file: FinishedFile, noted: set[str]) -> FinishedFile:
        """Leave a note for each fatbin that has none. The folder may be read-only."""
        if wanted := set(file.fatbins) - noted:
            try:
                read = read_fatbins(located(file.path, self.config), wanted)
            except CudabuildError as error:
                return replace(file, unreadable=Gap(reason=error.cause, fix=error.fix))
            for fatbin, record in read.items():
                with contextlib.suppress(CudabuildError):
                    self.store.add(Note(record=replace(record, fatbin=fatbin), origin="file"))
            noted.update(read)
        return file


def _build_trees(notes: Iterable[Note], config: Config) -> Iterator[str]:
    """Those that a search of the project misses. A call may also run in a folder like /tmp."""
    calls = ((note.call, note.record.replay) for note in notes if note.call)
    places = {
        (os.path.dirname(located(call.output, config)), replay.cwd)
        for call, replay in calls
        if replay and (replay.root == config.root_folder or not os.path.isabs(call.output))
    }
    for folder, cwd in places:
        for above in (Path(folder), *Path(folder).parents):
            if is_within(above, config.root):
                is_tree = above.is_symlink()
            else:
                is_tree = any((above / mark).exists() for mark in _MARKS_OF_A_TREE)
            if is_tree:
                yield str(above)
        has_script = any(Path(cwd, name).exists() for name in ("Makefile", "build.ninja"))
        if has_script and not is_within(cwd, config.root):
            yield cwd
