"""The gate with another build in place of a baseline file."""

from collections.abc import Sequence

from cudabuild._util.errors import CudabuildError
from cudabuild.console import refs
from cudabuild.console.inputs import Inputs, read_inputs
from cudabuild.freshness.project import ProjectTree
from cudabuild.gate import check, evidence, update
from cudabuild.gate.baseline import Baseline
from cudabuild.gate.verdict import Verdict
from cudabuild.report.model import Report
from cudabuild.report.reports import select
from cudabuild.settings.config import Config


def judge(names: Sequence[str], against: str, config: Config, options: check.Options) -> Verdict:
    ref = refs.Ref(against, config) if refs.is_ref(against) else None
    if ref and not names:
        refs.measure_working_tree(config)
    wants = options.selection.has_arch
    with Inputs(config, wants) as inputs:
        report = inputs.read(names)
        other = str(ref.measure(report, inputs.records())) if ref else against
    tree, before = (
        ProjectTree(config),
        select(read_inputs([other], config, wants), options.selection),
    )
    try:
        had_no_cuda = (
            ref and not before.objects and not any(gap.source for gap in before.unmeasured)
        )
        baseline = (
            _empty_like(report)
            if had_no_cuda and not options.selection.sources
            else update.standing_in(before, tree)
        )
    except CudabuildError as error:
        raise CudabuildError(
            f"{ref.label if ref else against}: {error.cause}", error.fix
        ) from error
    if ref and not names:  # both builds are whole, so what this one lacks has left the project
        built = {info.source for info in report.objects}
        tree.is_deleted = lambda source: source not in built
    return check.check(report, baseline, config.settings, tree, options)


def _empty_like(report: Report) -> Baseline:
    built = evidence.measured(report)
    return Baseline(toolkits={toolkit: {arch: {} for arch in built[toolkit]} for toolkit in built})
