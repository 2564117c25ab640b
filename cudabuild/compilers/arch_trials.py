"""After a failed compile: whether it is only some archs that the code is too new for."""

import tempfile

from cudabuild._util import process
from cudabuild._util.context import PAST_THE_STAND_IN
from cudabuild.flags.command import Command
from cudabuild.flags.options import ARCH_OPTIONS, BOOKKEEPING, OUTPUTS, PHASES
from cudabuild.toolchain.archs import arch_order
from cudabuild.toolchain.trace import Trace

_NEWER = ("80", "90", "90a", "100a")


def try_archs(nvcc: str, command: Command, trace: Trace) -> tuple[list[str], list[str]] | None:
    """The archs that fail, and those to build. The oldest one that compiles ends the search."""
    virtual = (arch for unit in trace.units.values() for arch in (*unit.ptx, *unit.lto))
    names = {*(run.virtual_arch or run.arch for run in trace.assemblies), *virtual}
    built = sorted((name.partition("_")[2] for name in names), key=arch_order)
    if len(trace.units) != 1 or not built:
        return None
    rest = command.without(*ARCH_OPTIONS, *PHASES, *OUTPUTS, *BOOKKEEPING, "-dlto", "-t").argv
    rest += ["-rdc=true"] if command.find("-dc") else []

    def compiles(arch: str) -> bool:
        with tempfile.TemporaryDirectory(prefix="cudabuild-") as scratch:
            argv = [nvcc, *rest, f"-gencode=arch=compute_{arch},code=sm_{arch}", "-cubin"]
            argv += [*trace.units, "-o", f"{scratch}/trial.cubin"]
            return not process.run(argv, cwd=command.cwd, env=PAST_THE_STAND_IN).status

    newer = [arch for arch in _NEWER if arch_order(arch) > arch_order(built[0])]
    candidates = sorted({*built, *newer}, key=arch_order)
    # Most errors are every arch's, and two compiles show that.
    if not compiles("90a") and not compiles(candidates[-1]):
        return None
    first = next((arch for arch in candidates if compiles(arch)), None)
    failing = [arch for arch in built if arch_order(arch) < arch_order(first)]
    if not first or not failing:
        return None
    later = [] if first.endswith("a") else [arch for arch in built if arch not in failing]
    return failing, list(dict.fromkeys([first, *later]))
