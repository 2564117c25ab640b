"""The gate: a report, a baseline and limits go in, a verdict comes out."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from cudabuild.freshness.project import ProjectTree
from cudabuild.gate import jit, limits, slowdowns, supported_gpus, validity
from cudabuild.gate.accounts import Account, Accountant
from cudabuild.gate.baseline import Baseline
from cudabuild.gate.comparison import Comparison
from cudabuild.gate.verdict import Finding, Verdict, cannot_judge
from cudabuild.measure.limit_table import LimitTable
from cudabuild.report.model import Function, Report
from cudabuild.report.reports import Selection, select
from cudabuild.settings.model import Settings


class Options(Struct, frozen=True, kw_only=True):
    selection: Selection = Selection()
    limits_only: bool = False
    trust_log: bool = False
    strict: bool = False
    is_whole: bool = False  # the build was measured just now, so what it lacks has left the project


def check(
    report: Report,
    baseline: Baseline | None,
    settings: Settings,
    tree: ProjectTree,
    options: Options,
) -> Verdict:
    selection = options.selection
    findings = list(validity.unbuilt(report, selection))
    findings += validity.unmatched_sources(report, baseline, selection)
    shown = select(report, selection)
    report = jit.gated(shown, settings)
    rows, doubts = validity.rows_to_judge(report, tree)
    findings += [*doubts, *_limit_findings(rows, settings)]
    findings += limits.size_breach(report, settings.max_device_code_mb)
    accounts: list[Account] = []
    if options.limits_only:
        findings += _without_a_baseline(settings, rows)
    elif baseline is None:
        fix = "run `cudabuild baseline` and commit the file, or use --no-baseline for limits only"
        findings.append(cannot_judge("no-baseline", "there is no baseline", fix))
    else:
        accountant = Accountant(
            baseline,
            report,
            rows,
            tree.is_deleted,
            tolerance=settings.spill_tolerance_bytes,
            some_sources=bool(selection.sources),
            whole=options.is_whole,
        )
        accounts = list(accountant.accounts())
        findings += Comparison(
            report, baseline, accountant, settings, selection, strict=options.strict
        ).findings(accounts)
    findings += _lost_gpus(report, settings, selection, accounts) if rows else ()
    if report.from_log and not options.trust_log:
        message = "a log proves neither its flags nor that it is whole"
        findings.append(cannot_judge("log", message, "build with cudabuild, or pass --trust-log"))
    findings = jit.unless_a_candidate_passes(findings, rows)
    return Verdict(sorted(set(findings), key=_order), len(rows), shown, None, options.limits_only)


def _limit_findings(rows: Sequence[Function], settings: Settings) -> Iterator[Finding]:
    table = LimitTable(settings.limits)
    for row in rows:
        stated = table.about(row) if settings.limits else {}
        if settings.limits:
            yield from limits.breaches(row, stated)
            yield from limits.launch_breach(row, stated)
            yield from slowdowns.breaches(row, table.matching(row))
        if row.jit:
            yield from limits.jit_launch_breach(row)
        if settings.block_size and "block-size" not in stated:
            yield from limits.block_size_breach(row, settings.block_size)
    yield from limits.unmatched(table) if rows else ()


def _without_a_baseline(settings: Settings, rows: Sequence[Function]) -> Iterator[Finding]:
    bounds = (settings.limits, settings.block_size, settings.gpus, settings.max_device_code_mb)
    if not any(bounds) and not any(row.jit for row in rows):
        message = "no limit is set, so --no-baseline checks only that the build was measured"
        yield Finding(severity="warning", kind="no-limits", message=message)


def _lost_gpus(
    report: Report, settings: Settings, selection: Selection, accounts: Sequence[Account]
) -> Iterator[Finding]:
    if not settings.gpus:
        return
    if report.from_log:
        message = "a log does not show which GPUs the build runs on, and `gpus` is set"
        yield cannot_judge("limit-unmeasured", message, "gate a build or a binary")
        return
    accepted = {
        id(match.row): match.before.entry.missing_gpus
        for account in accounts
        for match in account.matches
        if match.before
    }
    for gpu, kernel, why in supported_gpus.lacks(report, settings, selection):
        if not any(gpu in accepted.get(id(row), ()) for row in kernel.rows):
            yield Finding(
                severity="failure",
                kind="gpu-lost",
                message=f"it does not run on the supported GPU {gpu}: {why}",
                fix="build it for that GPU, or name the GPUs that it is for in a limit's `gpus`",
                kernel=kernel.name,
                source=kernel.source,
                target=kernel.objects[0].target if kernel.objects else None,
            )


def _order(finding: Finding) -> tuple[str, ...]:
    return (
        finding.source or "",
        finding.kernel or "",
        finding.arch or "",
        finding.message,
        finding.target or "",
        finding.variant or "",
    )
