"""What `cudabuild run` leaves in the report folder."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from cudabuild._util import context
from cudabuild.freshness.project import ProjectTree, backend_settings, without_removed_inputs
from cudabuild.freshness.scripts import hash_scripts, scripts_above
from cudabuild.model.report import Gap
from cudabuild.records.join import holders_of
from cudabuild.records.manifests import Call, Run, name_of
from cudabuild.records.notes import Note, Provenance, located
from cudabuild.records.store import Store
from cudabuild.records.survey import Survey
from cudabuild.settings.config import Config

NAME = name_of("run")


def begin(config: Config, run_id: str | None, gap: Gap) -> int:
    """Returns the time by the file system's clock, which on a cluster is not ours."""
    store = Store(config.report_dir)
    store.prepare()
    run = found if isinstance(found := store.manifests.get(NAME), Run) else Run(root="")
    store.save(NAME, replace(run, root=config.root_folder, run=run_id, notes=[], gaps=[gap]))
    return (store.folder / NAME).stat().st_ctime_ns


def end(
    config: Config, run: context.Run, toolkit: str, started: int, failure: Gap | None
) -> tuple[Survey, list[str]]:
    """Also returns the binaries that were written since it `started`."""
    store = Store(config.report_dir)
    store.prepare()  # the command may have removed the report folder, as `make clean` can
    store.manifests.setdefault(NAME, Run(root=""))
    survey, notes = Survey(store, config), store.notes
    survey.search.is_thorough = True
    before = survey.run
    keys = list(map(store.add, _as_the_run_left_them(store, run.id, survey.calls, config)))
    holders = holders_of(notes, survey.present, keys)[0]
    written = [path for path in survey.paths if _ctime(located(path, config)) >= started]
    made = {file.path for file in survey.present}.intersection(written)
    # One that only ran the tests does not take the place of the build before it.
    has_built = not failure and bool(keys or made or run.command == before.command)
    _take_over_calls(survey, run, {notes[key].source for key in keys}, succeeded=not failure)
    elsewhere = [file for file in survey.absent if has_built and survey.is_copy(file.folder_id)]
    earlier = [*before.unfiled, *holders_of(notes, elsewhere)[0]]
    command = run.command if keys and not failure else None
    unfiled = still_unfiled(notes, keys, earlier, holders, command)
    infos = [notes[key].record.info for key in (*unfiled, *holders) if notes[key].call]
    inputs = {str(config.root / path) for info in infos for path in info.inputs}
    scripts = scripts_above(filter(None, (info.source for info in infos)), config)
    store.manifests[NAME] = Run(
        root=config.root_folder,
        run=run.id,
        notes=keys,
        gaps=[failure] if failure else [],
        provenance=Provenance(scripts=scripts | (backend_settings(config) if infos else {})),
        made=sorted(made.union(p for p in before.made if not has_built and not survey.exists(p))),
        unfiled=unfiled,
        command=run.command if has_built else before.command,
        asked=run.asked,
        toolkit=toolkit,
        possible_sources=hash_scripts(inputs.union(survey.search.cuda_sources()), config),
    )
    survey.seal(NAME, forgets_absent=has_built)
    return survey, [located(path, config) for path in written]


def _take_over_calls(
    survey: Survey, run: context.Run, compiled: set[str | None], *, succeeded: bool
) -> None:
    """Their files speak for them from now on. A failed one stays until something replaces it."""
    store = survey.store
    for name, call in [(n, m) for n, m in store.manifests.items() if isinstance(m, Call)]:
        is_own = call.run == run.id
        is_retried = any(gap.source in compiled for gap in call.gaps)
        is_replaced = is_retried or (succeeded and call.command == run.command)
        if call.gaps and (is_own or not is_replaced):
            store.save(name, replace(call, notes=[]))
        elif is_own or call.gaps or compiled or survey.exists(call.output):
            store.remove(name)


def still_unfiled(
    notes: Mapping[str, Note],
    compiled: Sequence[str],
    earlier: Iterable[str],
    held: Collection[str],
    command: str | None,
) -> list[str]:
    """The compiles that no file holds, as after `pip install .` built in a temporary folder.

    One of an `earlier` run stays until its source is compiled again, or its `command` builds again.
    """
    sources = {notes[key].source for key in compiled} - {None}
    calls = {key: call for key in earlier if key in notes and (call := notes[key].call)}
    kept = (
        k for k, call in calls.items() if call.command != command and notes[k].source not in sources
    )
    records = {key: notes[key].record for key in (*compiled, *kept) if key not in held}
    outputs = {record.output_digest for record in records.values()}
    return [
        k
        for k, r in records.items()
        if r.kind == "compile" or outputs.intersection(r.linked_digests)
    ]


def _as_the_run_left_them(
    store: Store, run_id: str, calls: Iterable[Call], config: Config
) -> Iterator[Note]:
    """A file that the run used and removed, or rewrote for the next variant, was generated."""
    tree = ProjectTree(config)
    for call in (call for call in calls if call.run == run_id):
        for key in filter(store.notes.__contains__, call.notes):
            note = store.notes[key]
            assert note.call
            inputs = without_removed_inputs(note.record.info.inputs, config.root)
            if key != call.notes[-1]:
                inputs = {p: digest for p, digest in inputs.items() if tree.digest(p) == digest}
            scripts = without_removed_inputs(note.call.provenance.scripts, config.root)
            yield replace(
                note,
                record=replace(note.record, info=replace(note.record.info, inputs=inputs)),
                call=replace(note.call, provenance=replace(note.call.provenance, scripts=scripts)),
            )


def _ctime(path: str) -> int:
    return os.stat(path).st_ctime_ns if os.path.exists(path) else 0
