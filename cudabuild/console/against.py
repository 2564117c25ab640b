"""The gate with another build in place of a baseline file."""

from collections.abc import Sequence

from cudabuild._util.errors import CudabuildError
from cudabuild.console import refs
from cudabuild.console.inputs import Inputs, read_inputs
from cudabuild.freshness.project import ProjectTree
from cudabuild.gate import check, update
from cudabuild.gate.verdict import Verdict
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
        baseline = update.standing_in(before, tree)
    except CudabuildError as error:
        raise CudabuildError(
            f"{ref.label if ref else against}: {error.cause}", error.fix
        ) from error
    if ref and not names:  # both builds are whole, so what this one lacks has left the project
        built = {info.source for info in report.objects}
        tree.is_deleted = lambda source: source not in built
    return check.check(report, baseline, config.settings, tree, options)
