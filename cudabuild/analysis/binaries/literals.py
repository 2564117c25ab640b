"""Find the instructions that compute with a given double, wherever ptxas has put that number."""

from collections.abc import Iterator
from functools import cached_property

from cudabuild.analysis.binaries import tracing
from cudabuild.analysis.binaries.cubin import Cubin, Routine
from cudabuild.analysis.binaries.instructions import BYTES
from cudabuild.analysis.binaries.tracing import Register, Tracer

_BANK = 2
_NUMBER_AT = {4: 4, 8: 3}  # by a number's size, the byte of an instruction at which it starts


class Literals:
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


def _section(routine: Routine) -> str:
    return f".nv.constant{_BANK}.{routine.symbol.name}"
