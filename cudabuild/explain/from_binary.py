"""What a compiled file says about a kernel, with no source to compile again."""

from cudabuild.analysis import occupancy
from cudabuild.analysis.binaries import blocks, cubin, frames
from cudabuild.explain import disassembly, machine_code
from cudabuild.explain.alternatives import Cap
from cudabuild.explain.explanation import Explanation
from cudabuild.model.report import Function

_ANY_TOOLKIT = "/usr/local/cuda"
_FEWER_SPILLS = "a smaller block or more warps gives each thread fewer values to keep"


def explain_binary(row: Function, located: machine_code.Located, root: str) -> Explanation:
    listing = machine_code.listing_of(located, "-gi")
    lines = disassembly.lines_by_kind(listing, located, root, _ANY_TOOLKIT)
    notes = ["alternatives need the source: explain the build's report folder, or the .cu file"]
    if row.jit:
        notes = [_FEWER_SPILLS] if row.local_spill and row.jit.compiler != "cupy" else []
    if any(not line.file for found in lines.values() for line in found):
        notes.append("it has no line tables; a build with -lineinfo names the lines")
    if not row.optimized:
        notes.append("it was built without optimisation, which hides spills")
    if lines["stack"] and not frames.marks_spills(*located):
        notes.append("its ptxas marked no spills; CUDA 12.8 and newer do")
    return Explanation(
        row=row,
        cap=_cap(located.routine),
        lines=lines["spill"],
        stack_lines=lines["stack"],
        trait_lines=disassembly.of_traits(lines),
        alternatives=[],
        notes=notes,
    )


def _cap(routine: cubin.Routine) -> Cap:
    registers = routine.first(cubin.REGISTER_CAP) or occupancy.MAX_REGISTERS
    if registers >= occupancy.MAX_REGISTERS:
        return Cap("hardware", occupancy.MAX_REGISTERS, "the hardware")
    if threads := blocks.launch_bounds(routine):
        return Cap("__launch_bounds__", registers, f"its launch bounds of {threads} threads")
    return Cap("-maxrregcount", registers, "-maxrregcount or __maxnreg__")
