"""A record goes only if it was replaced, its source was deleted, or no build lists it."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache

from cudabuild.freshness.project import ProjectTree, is_generated
from cudabuild.model.records import Record
from cudabuild.model.report import is_deleted
from cudabuild.records import build_trees
from cudabuild.records.counting import code_of, is_older
from cudabuild.records.ledger import Ledger
from cudabuild.records.manifest import Manifest, located
from cudabuild.records.matching import Holdings, code_keys, hashes_of


def of_deleted_sources(ledger: Ledger, *, only_built_here: bool = False) -> list[Record]:
    """Remove the calls and loads whose source is gone. A build's module still has its code."""
    root = ledger.config.root

    def is_proven_gone(source: str, manifest: Manifest) -> bool:
        # Another CI job lacks the folders beside the project, and what the build generated.
        return (
            is_deleted(source, root)
            and (not source.startswith("../") or (root / source).parent.is_dir())
            and not (only_built_here and manifest.run and is_generated(source, root))
        )

    loads = {name: m for name, m in ledger.manifests.items() if m.kind == "load"}
    return _remove(
        ledger,
        (
            name
            for name, m in (ledger.calls() | loads).items()
            if not m.transient
            and (m.root == str(root) or not only_built_here)
            and any(is_proven_gone(s, m) for s in filter(None, (*m.sources, m.origin)))
        ),
    )


def after_build(ledger: Ledger, name: str, no_longer_listed: Collection[str]) -> list[Record]:
    """A whole build has ended. Remove what other manifests said about its sources."""
    build, tree = ledger.manifests[name], ProjectTree(ledger.config)
    targets = defaultdict(list)
    for record in build.records:
        targets[record.info.source].append(record.info.target)
    others = {
        other_name: other
        for other_name, other in ledger.manifests.items()
        if other_name != name and not (other.run and other.run == build.run)
    }
    shared = {n for n, m in others.items() if not set(m.sources).isdisjoint(build.sources)}
    candidates = {id(m) for n, m in others.items() if n in shared or m.kind == "call"}
    had_calls = any(m.run for m in ledger.calls().values())

    def is_replaced(other: Manifest, record: Record) -> bool:
        source, is_call = record.info.source, other.kind == "call"
        if id(other) not in candidates or not source:
            return False
        if source not in build.sources:
            return source in no_longer_listed if is_call else tree.is_deleted(source)
        return (
            any(_is_one_target(record.info.target, target) for target in targets[source])
            or not os.path.exists(located(other.output or record.output, ledger.config))
            or (is_call and is_older(other, build))
        )

    gone = ledger.drop_records(is_replaced)
    for other_name, before in others.items():
        other = ledger.manifests[other_name]
        sources = sorted(filter(None, {record.info.source for record in other.records}))
        is_unfinished = before.kind == "build" and not before.sources
        if sources and other.records != before.records:
            gaps = [gap for gap in other.gaps if gap.source not in build.sources]
            ledger.update(other_name, sources=sources, gaps=gaps)
        elif not sources and (other_name in shared or is_unfinished or other != before):
            gone += _remove(ledger, [other_name])
    if not any(m.run for m in ledger.calls().values()):
        runs = (n for n, m in others.items() if m.kind == "run" and (had_calls or not m.files))
        _remove(ledger, runs)
    return gone


def after_run(ledger: Ledger, run: str, command: str, before: Holdings) -> list[Record]:
    """A wrapped build has succeeded. `before` is what the files held when it began."""
    calls, now, config = ledger.calls(), ledger.holdings(), ledger.config
    fresh = [call for call in calls.values() if call.run == run and not call.displaced]
    by_name = defaultdict(list)
    for call in fresh:
        by_name[_file_name(call.sources[0]) if call.sources else ""].append(call)
    overwritten = {call.output for call in calls.values() if call.displaced}
    in_use = {(c.run, c.output) for c in calls.values() if c.run and not c.displaced}
    listing = cache(lambda database: build_trees.listing(located(database, config)))

    def successors(old: Manifest) -> list[Manifest]:
        namesakes = by_name[_file_name(old.sources[0])] if old.sources else []
        if old.transient:  # its folder has a new name each time
            return [new for new in namesakes if command == old.command or new.output == old.output]
        return [new for new in namesakes if new.sources == old.sources]

    def has_twin(old: Manifest) -> bool:
        """The same compile in a fresh build folder."""
        return any(
            _file_name(new.output) == _file_name(old.output)
            and new.output not in overwritten
            and (is_older(old, new) or code_of(old) == code_of(new) or old.transient)
            and (command != old.command or _variant(old) == _variant(new))
            for new in successors(old)
        )

    def is_gone(old: Manifest) -> bool:
        if old.listed_in and not build_trees.is_listed(old, listing(old.listed_in), config):
            return True
        if now.of(*old.records):
            return not old.displaced and has_twin(old)
        if before.of(*old.records):
            return True
        if old.displaced:
            return (old.run, old.output) not in in_use
        # No file ever showed its code: the compile failed, or the build used a temporary folder.
        is_rerun = command == old.command
        has_folder = ledger.exists(os.path.dirname(old.output or ""))
        return (is_rerun and bool(fresh) and not has_folder) or any(
            is_rerun or _file_name(new.output) == _file_name(old.output) or not old.records
            for new in successors(old)
        )

    earlier = {name: call for name, call in calls.items() if call.run != run}
    going = {name for name, call in earlier.items() if is_gone(call)}
    # A build tree that has been replaced takes along what the new scripts no longer build.
    replaced = {calls[name].listed_in for name in going} - {None, *(c.listed_in for c in fresh)}
    going.update(
        name
        for name, call in earlier.items()
        if call.listed_in in replaced and any(is_older(call, new) for new in fresh[:1])
    )
    gone = _remove(ledger, going)
    members = ledger.recorded_hashes()
    idle_links = (
        name
        for name, call in earlier.items()
        if name not in going
        and not call.sources
        and not any(members.intersection(r.linked_digests) - hashes_of(r) for r in call.records)
    )
    return gone + _remove(ledger, idle_links)


def left_over_files(ledger: Ledger, gone: Sequence[Record], made: Collection[str] = ()) -> set[str]:
    """The files that go with these records: they hold nothing else, or have a new namesake."""
    if not gone:
        return set()
    marks = {mark for record in gone for mark in (*hashes_of(record), *code_keys(record))}
    holders, made_names = ledger.holdings().of(*gone), set(map(_file_name, made))

    def has_left(fatbin: str) -> bool:
        keys = code_keys(ledger.read[fatbin]) if fatbin in ledger.read else set()
        return fatbin in marks or (bool(keys) and keys <= marks)

    return {
        file.path
        for file in ledger.files()
        if file.path in holders
        and file.path not in made
        and (_file_name(file.path) in made_names or all(map(has_left, file.fatbins)))
    }


def _remove(ledger: Ledger, names: Iterable[str]) -> list[Record]:
    return [record for name in list(names) for record in ledger.manifests.pop(name).records]


def _file_name(path: str | None) -> str:
    return os.path.basename(path or "")


def _variant(call: Manifest) -> list[object]:
    """Without the flags that name folders, since those differ from one build tree to the next."""
    infos = (record.info for record in call.records)
    return [(i.archs, [flag for flag in i.flags if "/" not in flag]) for i in infos]


def _is_one_target(first: str | None, second: str | None) -> bool:
    """CMake's names lack the package."""
    if not first or not second:
        return first == second
    return (
        first == second or first == second.rpartition(".")[2] or second == first.rpartition(".")[2]
    )
