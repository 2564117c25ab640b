"""Which of the kernels that Python compiles the gate judges."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from cudabuild.gate import limits
from cudabuild.gate.verdict import Finding
from cudabuild.report.model import EXTERNAL, INSTALLED, Function, Gap, ObjectInfo, Report
from cudabuild.settings.model import Settings


def gated(report: Report, settings: Settings) -> Report:
    """Without the configurations that an autotuner turned down, since those never run."""
    report = _without_other_packages(report, settings)
    if not any(map(_is_rejected, report.kernels)):
        return report
    return replace(
        report,
        kernels=[row for row in report.kernels if not _is_rejected(row)],
        functions=[row for row in report.functions if not _is_rejected(row)],
    )


def unless_a_candidate_passes(findings: list[Finding], rows: Sequence[Function]) -> list[Finding]:
    """Where no autotuner has chosen, one sound configuration is enough."""
    failing = {_key(f) for f in findings if f.severity in ("failure", "cannot-judge")}
    unused = {_key(row) for rivals in _candidates(rows) for row in rivals} & failing
    # One configuration can also be another autotuner's only hope, or be launched alone.
    for keys in (set(map(_key, rivals)) for rivals in _candidates(rows)):
        unused -= keys if keys <= failing else set()
    unused -= {_key(row) for row in rows if unused and row.jit and row.jit.tuning != "candidate"}
    return [finding for finding in findings if _key(finding) not in unused]


def with_best_candidates(rows: Sequence[Function]) -> list[Function]:
    """For a baseline. A worse configuration never failed the gate, so nobody has accepted it."""

    def cost(row: Function) -> tuple[bool, int]:
        return any(limits.jit_launch_breach(row)), row.worst_spill

    worse: set[int] = set()
    for rivals in _candidates(rows):
        least = min(map(cost, rivals))
        worse.update(id(row) for row in rivals if cost(row) > least)
    return [row for row in rows if id(row) not in worse]


def _without_other_packages(report: Report, settings: Settings) -> Report:
    """Their kernels change with an upgrade, which the project cannot review."""

    def is_gated(part: Function | ObjectInfo | Gap) -> bool:
        source = part.source or ""
        package = source.removeprefix(INSTALLED).partition("/")[0].removesuffix(".py")
        return not source.startswith((INSTALLED, EXTERNAL)) or bool(
            {package, "*"}.intersection(settings.gated_packages)
        )

    if all(is_gated(info) for info in report.objects if info.jit_compiler):
        return report
    gaps = list(filter(is_gated, report.unmeasured))
    return replace(
        report,
        complete=report.complete or (bool(report.unmeasured) and not gaps),
        unmeasured=gaps,
        objects=[info for info in report.objects if not info.jit_compiler or is_gated(info)],
        kernels=[row for row in report.kernels if not row.jit or is_gated(row)],
        functions=[row for row in report.functions if not row.jit or is_gated(row)],
    )


def _candidates(rows: Sequence[Function]) -> Iterable[list[Function]]:
    rivals = defaultdict(list)
    for row in rows:
        if row.jit and row.jit.tuning == "candidate":
            rivals[row.source, row.name, row.arch, row.jit.tuned_for].append(row)
    return rivals.values()


def _is_rejected(row: Function) -> bool:
    return bool(row.jit and row.jit.tuning == "rejected")


def _key(part: Finding | Function) -> tuple[str | None, ...]:
    name = part.kernel if isinstance(part, Finding) else part.name
    return part.source, name, part.arch, part.variant
