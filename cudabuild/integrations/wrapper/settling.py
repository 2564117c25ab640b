"""After a run's command: note what it left, and drop the records of what it builds no more."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from cudabuild._util import files
from cudabuild._util.paths import absolute
from cudabuild.freshness import scripts
from cudabuild.freshness.fingerprint import Fingerprint, why_stale
from cudabuild.freshness.project import ProjectTree, without_removed_inputs
from cudabuild.freshness.standing import moved_here
from cudabuild.report.records import Bundle, RunNote
from cudabuild.report.storage import ReportFolder
from cudabuild.settings.config import Config


class _Listed(Struct):
    """An entry of compile_commands.json."""

    directory: str
    file: str
    output: str | None = None


def settle(command: Sequence[str], run: str, config: Config, *, succeeded: bool) -> None:
    folder, tree = ReportFolder(config.report_dir), ProjectTree(config)
    calls = {p: b for p, b in moved_here(folder, config.root).items() if not b.whole_build}
    made_now = {os.path.basename(s) for b in calls.values() if b.run == run for s in b.sources}
    listing, called = cache(_listing), files.digest(command, os.path.relpath(".", config.root))

    def is_listed(bundle: Bundle, database: str | None) -> bool:
        names = {bundle.output, *(absolute(source, config.root) for source in bundle.sources)}
        return bool(database and not names.isdisjoint(listing(database) or names))

    def has_left_the_build(bundle: Bundle, note: RunNote) -> bool:
        if note.listed_in and not is_listed(bundle, note.listed_in):
            return True
        then = Fingerprint(inputs=note.scripts | bundle.inputs)
        # Each sign alone has an innocent cause: a temporary object, a build in parts, an edit.
        signs = (note.command == called, note.output_survived, why_stale(then, tree.now(then)))
        return not os.path.exists(bundle.output or "") and sum(map(bool, signs)) >= 2

    for path, bundle in calls.items():
        if bundle.run == run:
            database = _database_above(bundle.output or "")
            note = RunNote(
                command=called,
                scripts=scripts.scripts_above(bundle.sources, config),
                output_survived=os.path.exists(bundle.output or ""),
                listed_in=database
                if database and listing(database) and is_listed(bundle, database)
                else None,
            )
            files.save(path, replace(_without_generated_inputs(bundle, tree), note=note))
        elif bundle.transient and made_now.intersection(map(os.path.basename, bundle.sources)):
            folder.remove(path)  # the same file from an earlier run's temporary folder
        elif (
            succeeded
            and bundle.note
            and not bundle.copies
            and has_left_the_build(bundle, bundle.note)
        ):
            folder.remove(path)


def _without_generated_inputs(bundle: Bundle, tree: ProjectTree) -> Bundle:
    """The run itself removed these or, for a later variant, rewrote them."""
    if bundle.displaced:
        (record,) = bundle.records
        same = {p: digest for p, digest in record.info.inputs.items() if tree.digest(p) == digest}
        bundle = replace(bundle, records=[replace(record, info=replace(record.info, inputs=same))])
    return without_removed_inputs(bundle)


def _database_above(output: str) -> str | None:
    """Only CMake and Meson list all that their tree builds."""
    marks = ("CMakeCache.txt", "meson-private")
    trees = (f for f in Path(output).parents if any((f / mark).exists() for mark in marks))
    return next((str(tree / "compile_commands.json") for tree in trees), None)


def _listing(database: str) -> set[str]:
    """The objects or, where an older CMake names none, the sources."""
    entries = files.load_cached(Path(database), list[_Listed]) or []
    top = os.path.dirname(database)  # some releases give the object from there
    return {absolute(e.output or e.file, base) for e in entries for base in (e.directory, top)}
