"""A report folder's manifests in memory, with the finished files that they list."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import is_within
from cudabuild.model.records import Record
from cudabuild.model.report import Gap
from cudabuild.records import finished_files
from cudabuild.records.manifest import FinishedFile, Manifest, located, portable
from cudabuild.records.matching import Holdings, hashes_of
from cudabuild.records.store import Store, name_of
from cudabuild.settings.config import Config


class Ledger:
    """Changes reach the folder only through `save`. Each file is hashed once."""

    def __init__(self, config: Config, report_dir: Path | None = None) -> None:
        self.config, self.store = config, Store(report_dir or config.report_dir)
        self._stored = self.store.manifests()
        self.manifests = {name: self._in_its_role(name) for name in self._stored}
        self.read = {h: record for m in self.manifests.values() for h, record in m.read.items()}
        self._digest = cache(lambda path: finished_files.content_digest(located(path, config)))

    def files(self) -> list[FinishedFile]:
        return [file for manifest in self.manifests.values() for file in manifest.files]

    def records(self) -> Iterator[Record]:
        return (record for manifest in self.manifests.values() for record in manifest.records)

    def calls(self) -> dict[str, Manifest]:
        """Of this project. Several can share a report folder that lies outside them."""
        is_own_folder = is_within(self.config.report_dir, self.config.home)
        return {
            name: manifest
            for name, manifest in self.manifests.items()
            if manifest.kind == "call"
            and (is_own_folder or manifest.root == self.config.root_folder)
        }

    def holdings(self) -> Holdings:
        return Holdings(self.files(), self.read)

    def exists(self, path: str) -> bool:
        return os.path.exists(located(path, self.config))

    def update(self, name: str, **fields: object) -> None:
        self.manifests[name] = replace(self.manifests[name], **fields)

    def look_into(self, paths: Iterable[str]) -> list[FinishedFile]:
        """Those that exist, as they are now."""
        known = self.recorded_hashes().union(self.read)
        listed = {(file.path, file.digest): file for file in self.files()}
        found = []
        for path in dict.fromkeys(portable(path, self.config) for path in paths):
            if digest := self._digest(path):
                whole = located(path, self.config)
                file = listed.get((path, digest))
                found.append(file or finished_files.look_into(whole, path, digest, known))
        return found

    def list_files(self, name: str, found: Iterable[FinishedFile]) -> None:
        """Add those with device code to a manifest, and read the code that has no record."""
        outputs = self.recorded_hashes()
        with_code = {f.path: f for f in found if f.fatbins or f.unreadable or f.digest in outputs}
        kept = (file for file in self.manifests[name].files if file.path not in with_code)
        self.update(name, files=[*kept, *with_code.values()])
        self.read_unrecorded()

    def look_again(self) -> bool:
        """Whether a listed file has changed. One that is absent may be in another CI job."""
        now = {file.path: file for file in self.look_into(file.path for file in self.files())}
        changed = False
        for name, manifest in self.manifests.items():
            if (files := [now.get(f.path, f) for f in manifest.files]) != manifest.files:
                self.update(name, files=files)
                changed = True
        return changed

    def delist(self, paths: set[str]) -> None:
        for name, manifest in self.manifests.items():
            self.update(name, files=[f for f in manifest.files if f.path not in paths])

    def read_unrecorded(self) -> None:
        recorded = self.recorded_hashes()
        for name, manifest in self.manifests.items():
            self.update(name, files=[self._with_all_read(f, recorded) for f in manifest.files])

    def drop_records(self, is_gone: Callable[[Manifest, Record], bool]) -> list[Record]:
        gone: list[Record] = []
        for name, manifest in self.manifests.items():
            verdicts = [(record, is_gone(manifest, record)) for record in manifest.records]
            if leaving := [record for record, goes in verdicts if goes]:
                self.update(name, records=[record for record, goes in verdicts if not goes])
                gone += leaving
        return gone

    def recorded_hashes(self) -> set[str]:
        return {digest for record in self.records() for digest in hashes_of(record)}

    def save(self, only: Iterable[str] | None = None) -> None:
        """A step that runs beside others may write `only` its own manifests."""
        for name in self.manifests if only is None else only:
            manifest = self.manifests[name]
            fatbins = (digest for file in manifest.files for digest in file.fatbins)
            # An unfinished build lists no files yet, and keeps what was read to save itself time.
            read = {h: self.read[h] for h in fatbins if h in self.read}
            manifest = manifest if manifest.gaps and not read else replace(manifest, read=read)
            if manifest != self._stored.get(name):
                self.store.save(name, manifest)
        for name in self._stored.keys() - self.manifests.keys() if only is None else ():
            self.store.remove(name)

    def _with_all_read(self, file: FinishedFile, recorded: set[str]) -> FinishedFile:
        wanted = {h for h in file.fatbins if h not in recorded and h not in self.read}
        if wanted and not file.unreadable and self._digest(file.path) == file.digest:
            try:
                self.read |= finished_files.read_fatbins(located(file.path, self.config), wanted)
            except CudabuildError as error:
                return replace(file, unreadable=Gap(reason=error.cause, fix=error.fix))
        return file

    def _in_its_role(self, name: str) -> Manifest:
        """Format version 1 named a call's file otherwise, so a later call did not move it aside."""
        manifest = self._stored[name]
        if manifest.kind != "call" or manifest.displaced:
            return manifest
        usual = call_name(next(iter(manifest.sources), None), manifest.output or "")
        is_displaced = usual != name and usual in self._stored
        return replace(manifest, displaced=True) if is_displaced else manifest


def call_name(source: str | None, output: str) -> str:
    return name_of("call", (source, output))
