"""The parts of a frame in which printf is given its arguments."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from cudabuild.analysis.binaries import instructions, opcodes
from cudabuild.analysis.binaries.tracing import Register, Tracer

_ADDRESS = Register(6)  # vprintf's second parameter
_ALIGNMENT = 8


class Buffers(NamedTuple):
    stores: list[int]  # the instructions that fill them
    size: int  # of all; calls may share one


def find(tracer: Tracer, kinds: bytes, calls: Iterable[int]) -> Buffers:
    """A buffer starts where its call points, and ends before the next data that is read back.

    `kinds` is without the spills and the math library.
    """
    code = tracer.code

    def own(kind: bytes, start: int = 0, end: int | None = None) -> list[int]:
        return [index for index in code.find(kind, start, end) if kinds[index] == kind[0]]

    loaded = (tracer.slot(load, indexed=True) for load in own(opcodes.LOCAL_LOAD))
    read = {slot for slot in loaded if slot is not None}
    stores: list[int] = []
    taken: set[int] = set()
    previous = 0
    for call in calls:
        if (start := tracer.stack_offset(call, _ADDRESS)) is None:
            continue
        limit = min((slot for slot in read if slot > start), default=math.inf)
        for store in own(opcodes.LOCAL_STORE, previous, call):
            if (slot := tracer.slot(store)) is not None and start <= slot < limit:
                stores.append(store)
                end = slot + instructions.width_of(code.word(store))
                taken.update(range(start, end, _ALIGNMENT))
        previous = call
    return Buffers(stores, len(taken) * _ALIGNMENT)
