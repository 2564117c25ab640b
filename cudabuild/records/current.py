"""The records that count now, once the finished files have been looked at again."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from cudabuild._util.context import enclosing_run_id
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import shown, some_of
from cudabuild.freshness.project import ProjectTree, recipe, settings_digest
from cudabuild.model import saved_kernels
from cudabuild.model.records import Bundle, Record
from cudabuild.model.report import Gap, is_deleted
from cudabuild.records import pruning
from cudabuild.records.counting import Counted, count, is_older
from cudabuild.records.ledger import Ledger
from cudabuild.records.manifest import FinishedFile, Manifest, located, this_host
from cudabuild.records.matching import Holdings
from cudabuild.records.search import Search
from cudabuild.settings.config import Config


def current_bundles(report_dir: Path, config: Config, *, as_built: bool = False) -> list[Bundle]:
    """Only the project's own report folder speaks of the files that are there now.

    Any other, such as one job's of a matrix, is taken `as_built`.
    """
    is_live = not as_built and report_dir.resolve() == config.report_dir.resolve()
    return counted(Ledger(config, report_dir), is_live=is_live).bundles


def counted(ledger: Ledger, *, is_live: bool = True) -> Counted:
    """This changes the ledger, which must not be saved afterwards."""
    config, run = ledger.config, enclosing_run_id()
    gaps = list(_as_the_files_are(ledger, run)) if is_live else []
    if lost := ledger.store.lost():
        reason = f"the report folder has lost its record {lost[0]}"
        gaps.append(Gap(reason=reason, fix="copy it whole, or clean, delete it and build again"))
    settings, whole_recipe = settings_digest(config), recipe(config)
    manifests = []
    for manifest in ledger.manifests.values():
        if run and manifest.kind == "run" and manifest.run == run:  # a gate inside that build
            manifest = replace(manifest, gaps=[])
        if manifest.settings == settings:  # an edit to the extensions is no concern of its own
            manifest = replace(manifest, recipe=whole_recipe)
        manifests.append(manifest)
    result = count(manifests, ledger.read, config)
    return result._replace(bundles=[*result.bundles, Bundle(gaps=gaps)])


def files_that_hold(ledger: Ledger, hashes: set[str]) -> list[FinishedFile]:
    """Single calls have no end, so only their code shows which files their build has made."""
    paths = Search(ledger.config, ledger.calls().values()).compiled()
    return [f for f in ledger.look_into(paths) if not hashes.isdisjoint((f.digest, *f.fatbins))]


def _as_the_files_are(ledger: Ledger, run: str | None) -> Iterator[Gap]:
    gone = pruning.of_deleted_sources(ledger, only_built_here=True)
    ledger.delist(pruning.left_over_files(ledger, gone))
    before, changed = ledger.holdings(), ledger.look_again()
    if single := {n: m for n, m in ledger.calls().items() if m.run in (None, run) and m.records}:
        hashes = {
            h for m in single.values() for r in m.records for h in (r.fatbin, r.output_digest)
        }
        hashes.update(h for m in single.values() for file in m.files for h in file.fatbins)
        holders = files_that_hold(ledger, hashes - {""})
        ledger.list_files(next(iter(single)), holders)
    if changed or gone:
        ledger.read_unrecorded()
        now = ledger.holdings()
        replaced = ledger.drop_records(
            lambda m, r: bool(before.of(r)) and not now.of(r) and not (run and m.run == run)
        )
        yield from (gap for r in replaced if (gap := _edited_since(r, before.of(r), ledger.config)))
    _drop_cleaned_calls(ledger)
    yield from _changed_outside(ledger)
    yield from _saved_but_not_compiled(ledger)


def _saved_but_not_compiled(ledger: Ledger) -> Iterator[Gap]:
    fix = "run `cudabuild measure`"
    try:
        saved = {kernel.source for kernel in saved_kernels.load(ledger.config.root)}
    except CudabuildError as error:  # it must not break an install
        yield Gap(reason=error.cause, fix=error.fix, unbuilt=True)
        return
    seen = {s for m in ledger.manifests.values() if m.kind == "load" for s in m.sources}
    for source in saved - seen:
        if not is_deleted(source, ledger.config.root):
            reason = f"{saved_kernels.FILE} lists its kernels, and nothing has compiled them"
            yield Gap(reason=reason, fix=fix, source=source, unbuilt=True)


def _edited_since(record: Record, rebuilt: set[str], config: Config) -> Gap | None:
    """A file that was rebuilt without us is read as it is, unless its source has moved on."""
    tree = ProjectTree(config)
    paths = filter(os.path.exists, (located(path, config) for path in rebuilt))
    newest = max(paths, key=os.path.getmtime, default=None)
    for name, digest in record.info.inputs.items() if newest else ():
        assert newest
        is_edited = tree.digest(name) not in (None, digest)
        if is_edited and os.path.getmtime(config.root / name) > os.path.getmtime(newest):
            reason = f"{name} changed after {shown(newest)} was rebuilt without cudabuild"
            return Gap(reason=reason, fix="build again", source=record.info.source)
    return None


def _drop_cleaned_calls(ledger: Ledger) -> None:
    """A single call's files are gone, while those of a build that took its place are here."""
    if not (single := {name: m for name, m in ledger.calls().items() if not m.run}):
        return
    here = Holdings((file for file in ledger.files() if ledger.exists(file.path)), ledger.read)
    present = [m for m in ledger.manifests.values() if not m.displaced and here.of(*m.records)]
    for name, call in single.items():
        has_failed_here = not call.records and ledger.exists(os.path.dirname(call.output or ""))
        has_output = bool(call.records) and not call.displaced and ledger.exists(call.output or "")
        if has_failed_here or has_output or here.of(*call.records):
            continue
        scripts = replace(call, records=[])
        if any(set(call.sources) & set(m.sources) or is_older(scripts, m) for m in present):
            ledger.delist({f for f in ledger.holdings().of(*call.records) if not ledger.exists(f)})
            del ledger.manifests[name]


def _changed_outside(ledger: Ledger) -> Iterator[Gap]:
    """A file that is absent is no change, and another machine has its own."""
    tree, host = ProjectTree(ledger.config), this_host()
    manifests: list[Manifest] = [m for m in ledger.manifests.values() if m.host == host]
    for manifest in (m for m in manifests if m.records and not m.displaced):
        if changed := [p for p, d in manifest.outside.items() if tree.digest(p) not in (None, d)]:
            names = some_of(list(map(os.path.basename, changed)))
            yield Gap(
                reason=f"{names}, outside the project, changed since the build read it",
                fix="build again; under `cudabuild run` or `cudabuild nvcc`, clean first",
                source=manifest.sources[0] if len(manifest.sources) == 1 else None,
            )
