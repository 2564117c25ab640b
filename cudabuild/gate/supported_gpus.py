"""Whether each kernel runs on every GPU of the `gpus` setting."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from cudabuild.measure.coverage import GpuLimits, LoadedCode, ShippedKernel, libraries_of
from cudabuild.measure.occupancy import lacking_for_launch
from cudabuild.report.model import Report
from cudabuild.report.reports import Selection
from cudabuild.settings.model import Settings
from cudabuild.toolchain.archs import gpu_name, gpu_numbers
from cudabuild.toolchain.compatibility import code_for


class Lack(NamedTuple):
    gpu: str  # such as 8.6
    kernel: ShippedKernel
    why: str


def lacks(report: Report, settings: Settings, selection: Selection) -> Iterator[Lack]:
    """With --arch, only for the GPUs that those archs serve, since other jobs build the rest."""
    gpus, limits = gpu_numbers(settings.gpus or [], "gpus"), GpuLimits(settings.limits)
    for library in libraries_of(report) if gpus else ():
        for gpu in gpus:
            toolkit = library.main_object.toolkit or ""
            is_asked = not selection.archs or code_for(gpu, selection.archs, (), toolkit)
            for kernel in library.kernels if is_asked else ():
                if (
                    (why := _why_not(kernel.on(gpu), gpu))
                    and limits.is_meant_for(kernel, gpu)
                    and not library.better_alternatives(gpu)
                ):
                    yield Lack(gpu_name(gpu), kernel, why)


def missing_gpus(
    report: Report, settings: Settings, selection: Selection
) -> dict[int, tuple[str, ...]]:
    """By the id of each row."""
    missing: dict[int, tuple[str, ...]] = defaultdict(tuple)
    for lack in lacks(report, settings, selection):
        for row in lack.kernel.rows:
            missing[id(row)] += (lack.gpu,)
    return missing


def _why_not(code: LoadedCode, gpu: int) -> str | None:
    if code.support == "nothing":
        return "the build has no code of it that runs there"
    if code.support == "stub":
        return f"its code for {code.arch}, which runs there, only returns or traps"
    return lacking_for_launch(code.row, gpu) if code.row else None
