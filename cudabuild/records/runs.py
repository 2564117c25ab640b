"""At the end of `cudabuild run`: list the files that it made, and retire what it replaced."""

import os
from collections.abc import Iterator, Sequence
from functools import cache

from msgspec.structs import replace

from cudabuild._util import git
from cudabuild._util.context import Run
from cudabuild._util.paths import some_of
from cudabuild.analysis.assemble import assemble
from cudabuild.freshness.project import ProjectTree, without_removed_inputs
from cudabuild.freshness.scripts import hash_scripts, scripts_above
from cudabuild.model.report import Gap
from cudabuild.records import build_trees, pruning
from cudabuild.records.counting import count
from cudabuild.records.ledger import Ledger
from cudabuild.records.manifest import FinishedFile, Manifest, located, portable
from cudabuild.records.matching import hashes_of
from cudabuild.records.search import Search, stamp

_CLEAN = "clean the build, and run it again"


def settle(ledger: Ledger, name: str, run: Run, started: int, *, succeeded: bool) -> list[str]:
    """`name` is the run's manifest, and `started` a file time. Returns the files written since."""
    config, before = ledger.config, ledger.holdings()
    # The command may have removed the report folder, as `make clean` can.
    begun = ledger.manifests.get(name) or Manifest(kind="run", root=config.root_folder, run=run.id)
    ledger.manifests[name] = replace(begun, gaps=[])
    _note_what_the_run_left(ledger, run)
    calls = ledger.calls()
    search = Search(config, calls.values())
    outputs = [c.output or "" for c in calls.values() if c.run == run.id]
    written = search.written_since(started)
    made = _not_of_other_builds(ledger, ledger.look_into([*written, *outputs]))
    listed = [file.path for m in (ledger.manifests[name], *calls.values()) for file in m.files]
    kept = _not_of_other_builds(ledger, ledger.look_into(listed))
    if succeeded:  # what is absent by now has left the build
        for manifest_name in (name, *calls):
            ledger.update(manifest_name, files=[])
    ledger.list_files(name, [*kept, *made])
    if not succeeded:
        return written
    gone = pruning.of_deleted_sources(ledger) + pruning.after_run(
        ledger, run.id, run.command, before
    )
    left_over = pruning.left_over_files(ledger, gone, {file.path for file in made})
    ledger.delist(left_over)
    ledger.read_unrecorded()
    passed_over = ledger.manifests[name].passed_over
    passed_over = passed_over | {path: stamp(located(path, config)) for path in left_over}
    _take_up_older_files(ledger, name, search, passed_over)
    sources = (source for call in ledger.calls().values() for source in call.sources)
    scripts = scripts_above(sources, config) | _possible_sources(ledger, search)
    ledger.update(name, inputs=scripts)
    return written


def built_otherwise(ledger: Ledger, run: Run, toolkit: str) -> Iterator[Gap]:
    """The build tool knows nothing of our variables, so it takes such objects for current."""
    sources = set()
    for call in (c for c in ledger.calls().values() if c.run != run.id and not c.displaced):
        # A single call may have had an nvcc of its own.
        toolkits = {record.info.toolkit for record in call.records if call.run}
        if call.records and (call.asked != run.asked or toolkits - {toolkit}):
            sources.update(call.sources)
    if sources:
        kept = some_of(sorted(sources))
        yield Gap(
            reason=f"the build kept {kept} as compiled with other flags, policy or toolkit",
            fix="clean the build, delete the report folder, and run it again",
        )


def _note_what_the_run_left(ledger: Ledger, run: Run) -> None:
    config, tree, listing = ledger.config, ProjectTree(ledger.config), cache(build_trees.listing)
    for name, call in ledger.calls().items():
        if call.run != run.id:
            ledger.update(name, root=config.root_folder)  # the project may have moved
            continue
        if call.displaced:  # the run may have rewritten a file for the next variant
            call = replace(
                call,
                records=[
                    replace(r, info=replace(r.info, inputs=_unchanged(r.info.inputs, tree)))
                    for r in call.records
                ],
            )
        top = build_trees.tree_above(located(call.output or "", config))
        database = str(top / build_trees.DATABASE) if top else ""
        is_listed = listing(database) and build_trees.is_listed(call, listing(database), config)
        ledger.manifests[name] = replace(
            without_removed_inputs(call, config.root),
            transient=any(map(tree.is_deleted, call.sources)),
            scripts=scripts_above(call.sources, config),
            listed_in=portable(database, config) if is_listed else None,
        )


def _unchanged(inputs: dict[str, str], tree: ProjectTree) -> dict[str, str]:
    return {path: digest for path, digest in inputs.items() if tree.digest(path) == digest}


def _not_of_other_builds(ledger: Ledger, files: Sequence[FinishedFile]) -> list[FinishedFile]:
    """A build or a load of ours under this run accounts for its own files."""
    others: list[Manifest] = [m for m in ledger.manifests.values() if m.kind in ("build", "load")]
    theirs = {digest for m in others for record in m.records for digest in hashes_of(record)}
    theirs.update(digest for m in others for file in m.files for digest in file.fatbins)
    return [file for file in files if not (file.fatbins and theirs.issuperset(file.fatbins))]


def _take_up_older_files(
    ledger: Ledger, name: str, search: Search, passed_over: dict[str, str]
) -> None:
    """The command found these up to date, so they may have been built outside `run`."""
    config, listed = ledger.config, {file.path for file in ledger.files()}
    stamps = {portable(path, config): stamp(path) for path in search.compiled()}
    passed_over = {p: s for p, s in passed_over.items() if stamps.get(p) == s and p not in listed}
    unknown = [path for path in stamps if path not in listed and path not in passed_over]
    tracked = git.tracked_files(config.root) if unknown else set()
    names, objects = set(map(os.path.basename, listed)), {}
    for path in unknown:
        whole, is_object = located(path, config), path.endswith((".o", ".obj"))
        # A namesake of a listed library is an older build folder's.
        is_foreign = whole in tracked or (not is_object and os.path.basename(path) in names)
        if is_foreign or not (kernels := search.own_kernels_in(whole)):
            passed_over[path] = stamps[path]
        elif is_object:
            objects[path] = kernels
        else:
            ledger.list_files(name, _not_of_other_builds(ledger, ledger.look_into([whole])))
    ledger.update(name, passed_over=passed_over)
    # Nothing says whether an object that no finished file holds is current, or was left behind.
    bundles = count(list(ledger.manifests.values()), ledger.read, config).bundles if objects else []
    rows = {row.name for row in assemble(bundles).rows}
    if unseen := [path for path, kernels in objects.items() if not kernels & rows]:
        reason = f"{some_of(unseen)} holds kernels of the project, and its compile was not seen"
        ledger.update(name, gaps=[*ledger.manifests[name].gaps, Gap(reason=reason, fix=_CLEAN)])


def _possible_sources(ledger: Ledger, search: Search) -> dict[str, str]:
    """Code that was read from a file names no source, so an edit to any of these outdates it."""
    manifests = list(ledger.manifests.values())
    if not ledger.read or not count(manifests, ledger.read, ledger.config).unrecorded:
        return {}
    return hash_scripts(search.cuda_sources(), ledger.config)
