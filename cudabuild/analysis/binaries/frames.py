"""The stack frames in a routine's section, and the instructions that spill into them."""

from itertools import pairwise
from typing import NamedTuple

from cudabuild._util.elf import Symbol
from cudabuild.analysis.binaries import cubin, instructions
from cudabuild.analysis.binaries.cubin import Cubin, Routine

_SPILL_MARK = 1
_FIRST_WITH_MARKS = 128  # CUDA 12.8


class Frame(NamedTuple):
    """Of a routine, or of a function that was compiled into its section."""

    symbol: Symbol
    start: int
    end: int
    size: int  # 0 for a function whose data is part of the kernel's frame
    marked: list[int]  # the instructions that ptxas marked as spills
    saving: list[int]  # those that keep a caller's registers

    @property
    def spills(self) -> list[int]:
        """The instructions that ptxas counts as spills."""
        return [*self.marked, *self.saving]

    @property
    def name(self) -> str:
        """A callee's symbol starts with its kernel's name."""
        name = self.symbol.name
        return (name[1:].partition("$")[2] or name) if self.start else name


def frames_of(code: Cubin, routine: Routine) -> list[Frame]:
    """The routine's own comes first."""
    text, notes = code.elf.content(routine.text), routine.attributes.get(cubin.ANNOTATIONS, ())
    marks = {at for kind, at in zip(notes[::2], notes[1::2], strict=False) if kind == _SPILL_MARK}
    inner = sorted(code.subroutines(routine), key=lambda symbol: symbol.value)
    starts = [0, *(symbol.value for symbol in inner), len(text)]
    spans = list(pairwise(starts))
    whole = routine.first(cubin.FRAME)
    is_readable = code.arch >= instructions.FIRST_WIDE_ARCH
    # A recursive callee has a frame that the kernel's figure leaves out.
    sizes = [instructions.own_frame(text, *span) if is_readable else 0 for span in spans[1:]]
    # The table's figure includes the frames of the other callees. ptxas prints each on its own.
    sizes.insert(0, instructions.own_frame(text, *spans[0]) if any(sizes) else whole)
    frames = []
    for symbol, (start, end), size in zip([routine.symbol, *inner], spans, sizes, strict=True):
        saves = size and is_readable and not (routine.is_kernel and symbol is routine.symbol)
        saving = instructions.saved_registers(text, start, end, marks) if saves else []
        frames.append(
            Frame(symbol, start, end, size, [m for m in marks if start <= m < end], saving)
        )
    return frames


def release_of(code: Cubin, routine: Routine) -> int:
    """Of the ptxas that made it, such as 128, or 0."""
    return routine.first(cubin.RELEASE) or (code.elf.version if code.elf.abi < 8 else 0)


def marks_spills(code: Cubin, routine: Routine) -> bool:
    return release_of(code, routine) >= _FIRST_WITH_MARKS
