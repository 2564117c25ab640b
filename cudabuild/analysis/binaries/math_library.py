"""The instructions that CUDA's sine, cosine and tangent put into the code that calls them.

For huge arguments, sinf multiplies by the digits of 2/pi in an array on the stack, and ends with
one product in double precision. sin reads its coefficients from global memory.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from cudabuild.analysis.binaries import opcodes, tracing
from cudabuild.analysis.binaries.cubin import Cubin, Routine
from cudabuild.analysis.binaries.instructions import BYTES
from cudabuild.analysis.binaries.tracing import Register, Tracer

FLOAT_TABLE, COEFFICIENTS = "__cudart_i2opi_f", "__cudart_sin_cos_coeffs"
DOUBLE_SLOW_PATH = "__internal_trig_reduction_slowpathd"
FLOAT_ARRAY_BYTES, DOUBLE_ARRAY_BYTES = 28, 40

_FACTOR = 0x3BF921FB54442D19  # pi / 2**65, and one bit more than a user would get from M_PI
_LONGEST_SLOW_PATH = 400
# A loop that loads and stores, and then the store of the last carry. Only arithmetic lies between.
_REMNANT = re.compile(
    (b"[%s%s]{0,16}" % (opcodes.INERT, opcodes.OTHER)).join(
        (opcodes.LOAD, opcodes.LOCAL_STORE, opcodes.BRANCH, opcodes.LOCAL_STORE)
    )
)
_TO_DOUBLE, _FROM_64_BITS = 0x112, 3
_BANK = 2
_NUMBER_AT = {4: 4, 8: 3}  # by a number's size, the byte of an instruction at which it starts


class Literals:
    """Finds the instructions that compute with a given double, wherever ptxas has put it."""

    def __init__(self, tracer: Tracer, image: Cubin, routine: Routine) -> None:
        self._tracer, self._image, self._routine = tracer, image, routine

    def users(self, kind: bytes, bits: int) -> Iterator[int]:
        """The instructions of this kind that are shown to have the double as an operand."""
        code, number = self._tracer.code, bits.to_bytes(8, "little")
        if kind not in code.kinds or not any(number[4:] in x for x in (*self._banks, code.text)):
            return
        for user in code.find(kind):
            registers = tracing.operands(code.word(user))
            if self._holds(user, number) or any(self._is_in(user, r, number) for r in registers):
                yield user

    def _is_in(self, user: int, pair: Register, number: bytes) -> bool:
        low = self._tracer.origin(user, pair)
        if self._holds(low, number):
            return True
        return self._holds(low, number[:4]) and self._holds(
            self._tracer.origin(user, pair._replace(number=pair.number + 1)), number[4:]
        )

    def _holds(self, index: int | None, number: bytes) -> bool:
        if index is None:
            return False
        code = self._tracer.code
        word = code.word(index)
        if word >> 9 & 7 not in tracing.CONSTANT_FORMS:
            return code.text.startswith(number, index * BYTES + _NUMBER_AT[len(number)])
        offset = word >> 38 & 0xFFFF if word >> 54 & 31 == _BANK else None
        offset = self._relocated.get(index * BYTES, offset)
        return offset is not None and any(bank.startswith(number, offset) for bank in self._banks)

    @cached_property
    def _banks(self) -> list[bytes]:
        """A device link moves a function's literals into the banks of its kernels."""
        image, routine = self._image, self._routine
        owners = [routine]
        if not routine.is_kernel and not image.is_relocatable:
            # No kernel names a function that is called through a pointer.
            owners += image.kernels_reaching(routine) or image.routines
        banks = (image.content(_section(owner)) for owner in owners)
        return [bytes(bank) for bank in banks if bank]

    @cached_property
    def _relocated(self) -> dict[int, int]:
        """By an instruction's position, the offset that a device link will fill in."""
        elf, symbols = self._image.elf, self._image.symbols
        bank = elf.named.get(_section(self._routine))
        return {
            position: symbols[symbol].value + addend
            for position, _, symbol, addend in elf.relocations(self._routine.text.name)
            if bank and symbol < len(symbols) and symbols[symbol].section == bank.number
        }


def slow_paths(tracer: Tracer, literals: Literals) -> Iterator[range]:
    """Each of sinf's, from the branch that skips it to its product of an integer and the factor."""
    code = tracer.code
    for product in literals.users(opcodes.DOUBLE_PRODUCT, _FACTOR):
        if any(_was_an_integer(tracer, product, r) for r in tracing.operands(code.word(product))):
            above = code.find(opcodes.BRANCH, max(product - _LONGEST_SLOW_PATH, 0), product)
            skips = [branch for branch in above if code.target(branch) > product]
            yield range(skips[-1] + 1 if skips else product, product + 1)


def remnants(tracer: Tracer, table: Collection[int], paths: Sequence[range]) -> Iterator[range]:
    """Where a sine is not used, the compiler keeps the loop that fills the array, and no more."""
    code = tracer.code
    starts = [min(table), *(path.stop for path in paths)]
    stops = [*(path.start for path in paths), len(code.kinds)]
    for start, stop in zip(starts, stops, strict=True):
        for loop in _REMNANT.finditer(code.kinds, start, stop):
            if _loads_from(tracer, table, loop.start()):
                yield range(*loop.span())


def loads_from(tracer: Tracer, table: Collection[int]) -> Iterator[int]:
    """`table` has the instructions that fetch the table's address."""
    loads = tracer.code.find(opcodes.LOAD, min(table))
    return (load for load in loads if _loads_from(tracer, table, load))


def _loads_from(tracer: Tracer, table: Collection[int], load: int) -> bool:
    word = tracer.code.word(load)
    bases = [Register(word >> 24 & 0xFF)]
    if tracer.code.arch == 75:  # later archs name a descriptor with this field
        bases.append(Register(word >> 32 & 0xFF, is_uniform=True))
    return any(tracer.leads_to(table, load, base) for base in bases)


def _was_an_integer(tracer: Tracer, user: int, register: Register) -> bool:
    origin = tracer.origin(user, register)
    word = 0 if origin is None else tracer.code.word(origin)
    return word & 0x1FF == _TO_DOUBLE and word >> 84 & 3 == _FROM_64_BITS


def _section(routine: Routine) -> str:
    return f".nv.constant{_BANK}.{routine.symbol.name}"
