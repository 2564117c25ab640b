"""Which of the kernels that Python compiles the gate judges."""

from msgspec.structs import replace

from cudabuild.gate.autotuning import is_rejected
from cudabuild.model.report import EXTERNAL, INSTALLED, Function, Gap, ObjectInfo, Report
from cudabuild.settings.model import Settings


def gated(report: Report, settings: Settings) -> Report:
    """Without the configurations that an autotuner turned down, since those never run."""
    report = _without_other_packages(report, settings)
    if not any(map(is_rejected, report.kernels)):
        return report
    return replace(
        report,
        kernels=[row for row in report.kernels if not is_rejected(row)],
        functions=[row for row in report.functions if not is_rejected(row)],
    )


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
