"""The gate with another build in place of a baseline file."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from cudabuild._util.errors import CudabuildError
from cudabuild.console import refs
from cudabuild.console.inputs import Inputs
from cudabuild.freshness.project import ProjectTree
from cudabuild.gate import check, update
from cudabuild.gate.baseline import Baseline
from cudabuild.gate.places import toolkit_of
from cudabuild.gate.verdict import Verdict
from cudabuild.records import saved_kernels
from cudabuild.records.store import Store
from cudabuild.report.model import Function, Gap, Report
from cudabuild.report.reports import select
from cudabuild.settings.config import Config


def judge(names: Sequence[str], against: str, config: Config, options: check.Options) -> Verdict:
    ref = refs.Ref(against, config) if refs.is_ref(against, config) else None
    if ref and not names:
        refs.measure_working_tree(config)
    tree, selection = ProjectTree(config), options.selection
    with Inputs(config, selection.has_arch) as inputs:
        report = inputs.read(names)
        if ref:
            ref.step_back_from(report)
            _, before, added_archs = ref.measure(report, inputs.records())
            before = before if names else _with_unrepeatable(before, report, ref, config)
        else:
            before = inputs.read([against], as_built=True)
    before = select(before, selection)
    try:
        if ref and not before.rows and not any(g.failed or g.unbuilt for g in before.unmeasured):
            gaps = [gap for gap in before.unmeasured if gap.source]
            baseline = Baseline(toolkits={}, is_one_build=True, unmeasured=gaps)
        else:
            baseline = update.standing_in(before, tree, config.settings)
    except CudabuildError as error:
        raise CudabuildError(
            f"{ref.label if ref else against}: {error.cause}", error.fix
        ) from error
    if ref:
        baseline = replace(_with_archs_of(report, baseline), added_archs=added_archs)
    options = replace(options, is_whole=bool(ref and not names))
    verdict = check.check(report, baseline, config.settings, tree, options)
    return replace(verdict, against=ref.label if ref else os.path.basename(against.rstrip("/")))


def _with_archs_of(report: Report, baseline: Baseline) -> Baseline:
    """An arch that the ref cannot compile gets an empty section, so its rows are new."""
    built = {(toolkit_of(info), arch) for info in report.objects for arch in info.archs}
    archs = {arch for _, arch in built}
    toolkits = {
        toolkit: {arch: section for arch, section in sections.items() if arch in archs}
        for toolkit, sections in baseline.toolkits.items()
    }
    for toolkit, arch in built:
        toolkits.setdefault(toolkit, {}).setdefault(arch, {})
    return replace(baseline, toolkits=toolkits)


def _with_unrepeatable(before: Report, now: Report, ref: refs.Ref, config: Config) -> Report:
    """The ref's build runs no tests, so it lacks what they loaded. Unchanged code stands for it."""
    measured = {info.source for info in before.objects}
    same: set[str | None] = set()
    changed: set[str | None] = set()
    for manifest in Store(config.report_dir).manifests().values():
        for record in manifest.records if manifest.kind in ("load", "call") else ():
            read = ("pyproject.toml", *record.info.inputs, *manifest.inputs, *manifest.scripts)
            # Nothing says which Makefile gave a call its flags.
            is_changed = any(map(ref.has_changed, read)) or manifest.kind == "call"
            source, is_jit = record.info.source, record.info.jit_compiler
            # A test may use more variants than were saved.
            if is_jit and not is_changed and not ref.has_changed(saved_kernels.FILE):
                same.add(source)
            elif source not in measured and (not is_jit or ref.has_file(source or "")):
                (changed if is_changed else same).add(source)
    same -= changed
    known = {(row.source, row.name, row.arch, row.variant) for row in before.rows if row.jit}

    def stands_in(row: Function) -> bool:
        return row.source in same and (row.source, row.name, row.arch, row.variant) not in known

    reason = "its build does not compile this; name the command that does in measure-commands"
    gaps = [gap for gap in before.unmeasured if before.objects or gap.source]
    gaps += [Gap(reason=reason, source=source) for source in changed if source]
    return replace(
        before,
        complete=not gaps,
        unmeasured=gaps,
        objects=[*before.objects, *(info for info in now.objects if info.source in same)],
        kernels=[*before.kernels, *filter(stands_in, now.kernels)],
        functions=[*before.functions, *filter(stands_in, now.functions)],
    )
