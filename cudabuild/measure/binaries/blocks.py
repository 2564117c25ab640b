"""The figures that ptxas and nvlink printed for an image, recovered from the image."""

import math
from collections.abc import Iterator

from cudabuild.flags import policy
from cudabuild.measure.binaries import cubin, instructions
from cudabuild.measure.binaries.cubin import Cubin, Routine
from cudabuild.report.records import (
    CODE_BYTES,
    CODE_HASH,
    SHARED_SPILL,
    UNKNOWN_STACK,
    Block,
    Figures,
)
from cudabuild.toolchain.trace import words_of

_UNBOUNDED = 0xFFFFFFFF
_SPILL_MARK = 1
_FIRST_WITH_MARKS = 128  # CUDA 12.8
_FIRST_RESERVING, _RESERVED_SHARED = 90, 1024
_HELPER = "__cuda_"  # ptxas's own, which it lists only where they spill


def figures_of(code: Cubin, arch: str) -> Figures:
    found = Figures(arch=arch)
    # With separate functions in it, a kernel's stack is the device link's total.
    is_linked = not code.is_relocatable and not all(r.is_kernel for r in code.routines)
    for routine in code.routines:
        own, *inner = _frames(code, routine)
        own.fields |= unprinted(code, routine)
        own.callees = [block for block in inner if not block.mangled.startswith(_HELPER)]
        listed = [b for b in inner if b.mangled.startswith(_HELPER) and _spills(b)]
        if routine.is_kernel:
            own.fields |= _kernel_fields(code, routine, is_linked)
            found.kernels.append(own)
        elif _spills(own) or not own.mangled.startswith(_HELPER):
            listed.append(own)
        found.functions.extend(listed)
    return found


def unprinted(code: Cubin, routine: Routine) -> dict[str, int]:
    """What the compiler's own lines leave out."""
    fields = {CODE_BYTES: routine.text.size, CODE_HASH: code.code_hash(routine)}
    if routine.is_kernel:
        fields[SHARED_SPILL] = (*routine.attributes.get(cubin.SHARED_SCRATCH, ()), 0, 0)[1]
        if first(routine, cubin.CALL_STACK) == _UNBOUNDED:
            fields[UNKNOWN_STACK] = 1
    return fields


def launch_bounds(routine: Routine) -> int:
    """Threads, or 0."""
    given = routine.attributes
    return math.prod(given.get(cubin.MAX_THREADS) or given.get(cubin.REQUIRED_THREADS) or [0])


def toolkit_of(code: Cubin) -> str | None:
    if code.ptxas_runs:
        return code.ptxas_runs[0][0]
    number = max((_release(code, routine) for routine in code.routines), default=0)
    return "{}.{}".format(*divmod(number, 10)) if number else None


def unoptimized_by(code: Cubin, options_of_its_ptx: str) -> str | None:
    every = [flags for _, flags in code.ptxas_runs] or [options_of_its_ptx]
    commands = (policy.as_ptxas_command(words_of(flags), "the binary") for flags in every)
    is_debug = not code.ptxas_runs and ".debug_info" in code.elf.named
    return "-G" if is_debug else next(filter(None, map(policy.unoptimized_by, commands)), None)


def first(routine: Routine, attribute: int) -> int:
    return (*routine.attributes.get(attribute, ()), 0)[0]


def _release(code: Cubin, routine: Routine) -> int:
    return first(routine, cubin.RELEASE) or (code.elf.version if code.elf.abi < 8 else 0)


def _frames(code: Cubin, routine: Routine) -> Iterator[Block]:
    """The routine's own block, then one for each function inside its section."""
    text, notes = code.elf.content(routine.text), routine.attributes.get(cubin.ANNOTATIONS, ())
    marks = {at for kind, at in zip(notes[::2], notes[1::2], strict=False) if kind == _SPILL_MARK}
    inner = sorted(code.subroutines(routine), key=lambda symbol: symbol.value)
    starts = [0, *(symbol.value for symbol in inner), len(text)]
    is_wide = code.arch >= instructions.FIRST_WIDE_ARCH
    for symbol, start, end in zip([routine.symbol, *inner], starts, starts[1:], strict=False):
        frame, is_own = first(routine, cubin.FRAME), symbol is routine.symbol
        is_kernel, may_spill = is_own and routine.is_kernel, bool(frame)
        if not is_own:
            frame = instructions.own_frame(text, start, end) if is_wide else 0
        spills = instructions.marked_spills(text, (m for m in marks if start <= m < end), code.arch)
        if (may_spill or frame) and _release(code, routine) < _FIRST_WITH_MARKS:
            spills = None
        elif spills and frame and not is_kernel:
            stores, loads = instructions.saved_registers(text, start, end, marks)
            spills = (spills[0] + stores, spills[1] + loads) if is_wide else None
        name = symbol.name if is_own else symbol.name[1:].partition("$")[2] or symbol.name
        known = dict(zip(("spill stores", "spill loads"), spills or (), strict=False))
        yield Block(name, fields={"stack frame": frame, **known})


def _kernel_fields(code: Cubin, routine: Routine, is_linked: bool) -> dict[str, int]:
    name, stack = routine.symbol.name, first(routine, cubin.WHOLE_STACK)
    shared = code.size_of(f".nv.shared.{name}") or 0
    if code.arch >= _FIRST_RESERVING and not code.is_relocatable:
        shared = max(shared - _RESERVED_SHARED, 0)
    fields = {
        "register": first(routine, cubin.REGISTERS),
        "barrier": first(routine, cubin.BARRIERS) or routine.text.flags >> 20 & 0x7F,
        "smem": shared,
    }
    if stack == _UNBOUNDED:
        fields[UNKNOWN_STACK] = 1
    elif stack:
        fields["cumulative stack size"] = stack
        fields |= {"stack frame": stack} if is_linked else {}
    for bank in (0, 2) if code.arch < _FIRST_RESERVING else ():
        if size := code.size_of(f".nv.constant{bank}.{name}"):
            fields[f"cmem[{bank}]"] = size
    return fields


def _spills(block: Block) -> bool:
    return bool(block.fields.get("spill stores") or block.fields.get("spill loads"))
