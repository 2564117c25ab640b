"""Tell a function's own instructions and stack from what the compiler and its libraries add."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cudabuild.analysis.binaries import instructions, math_library, opcodes
from cudabuild.analysis.binaries.cubin import Cubin, Frame, Routine
from cudabuild.analysis.binaries.instructions import BYTES
from cudabuild.analysis.binaries.math_library import Literals
from cudabuild.analysis.binaries.opcodes import Code
from cudabuild.analysis.binaries.tracing import Register, Tracer

_LIBRARY = ("__cuda_", "__internal_")  # the functions of ptxas and of the math library
_LOCAL = opcodes.LOCAL_LOAD + opcodes.LOCAL_STORE
_GENERIC = opcodes.GENERIC_LOAD + opcodes.GENERIC_STORE
_READERS = opcodes.LOCAL_LOAD + opcodes.GENERIC_LOAD
_MEMORY = _LOCAL + _GENERIC + opcodes.LOAD + opcodes.STORE
_WITHOUT_MEMORY = bytes.maketrans(_MEMORY, opcodes.OTHER * len(_MEMORY))
_PADDING, _SMALLEST_OBJECT = 16, 4
# Under -ftz and --use_fast_math, a conversion to float compares the double with this one.
_FLUSH_LIMIT = 0x380FFFFFF0000000
_BUFFER_ADDRESS = Register(6)  # vprintf's second parameter
_BUFFER_ALIGNMENT = 8


class Own(NamedTuple):
    code: Code
    kinds: bytes  # the code's, with OTHER for each instruction that is not its own
    local_bytes: int


def own_code(image: Cubin, routine: Routine) -> Own:
    code, frames = Code(image.elf.content(routine.text), image.arch), image.frames_of(routine)
    kinds = bytearray(code.kinds)

    def leave_out(indexes: Iterable[int]) -> None:
        for index in indexes:
            kinds[index : index + 1] = opcodes.OTHER if index < len(kinds) else b""

    data_bytes = 0
    for frame in frames:
        leave_out(at // BYTES for at in frame.spills)
        if not frame.name.startswith(_LIBRARY):
            data_bytes += _below_the_spills(code, frame)
            continue
        body = slice(frame.start // BYTES, frame.end // BYTES)
        kinds[body] = kinds[body].translate(_WITHOUT_MEMORY)
        if math_library.DOUBLE_SLOW_PATH in frame.name and not frame.size:
            data_bytes -= math_library.DOUBLE_ARRAY_BYTES
    tracer = Tracer(code)
    literals = Literals(tracer, image, routine)
    leave_out(literals.users(opcodes.DOUBLE_COMPARISON, _FLUSH_LIMIT))
    references = image.references(routine)
    paths = list(math_library.slow_paths(tracer, literals))
    if table := _naming(references, math_library.FLOAT_TABLE):
        paths += list(math_library.remnants(tracer, table, paths))
    if paths:
        data_bytes -= math_library.FLOAT_ARRAY_BYTES * _count_arrays(tracer, frames, paths)
    for path in paths:
        kinds[path.start : path.stop] = opcodes.OTHER * len(path)
    if table := _naming(references, math_library.COEFFICIENTS):
        leave_out(math_library.loads_from(tracer, table))
    if "vprintf" in image.outside_callees(routine):
        others = {at // BYTES for at, label in references if label != "vprintf"}
        calls = (call for call in code.find(opcodes.ABSOLUTE_CALL) if call not in others)
        buffers = _printf_buffers(tracer, bytes(kinds), calls)
        data_bytes -= buffers.size
        leave_out(buffers.stores)
        # A spilled address hides its stores. If nothing else can read them, they are printf's too.
        if not any(kind in kinds for kind in _READERS) and not _calls_a_user(image, routine):
            leave_out(code.find(opcodes.LOCAL_STORE))
    if any(kind in kinds for kind in _LOCAL):
        return Own(code, bytes(kinds), max(data_bytes, _SMALLEST_OBJECT))
    # A pointer that may lead anywhere reaches the stack with other instructions.
    is_reachable = data_bytes >= _PADDING and any(kind in kinds for kind in _GENERIC)
    return Own(code, bytes(kinds), data_bytes if is_reachable else 0)


def _below_the_spills(code: Code, frame: Frame) -> int:
    """ptxas puts spills and saved registers above the data."""
    spills = (at // BYTES for at in frame.spills)
    local = (index for index in spills if code.kinds[index : index + 1] == opcodes.LOCAL_STORE)
    return min([frame.size, *(instructions.offset_of(code.word(index)) for index in local)])


def _naming(references: Iterable[tuple[int, str]], symbol: str) -> set[int]:
    return {at // BYTES for at, label in references if symbol in label}


def _calls_a_user(image: Cubin, routine: Routine) -> bool:
    """Such a function may be given a pointer into the caller's frame."""
    callees = image.reached_from(routine)[1:]
    return any(not callee.symbol.name.startswith(_LIBRARY) for callee in callees)


def _count_arrays(tracer: Tracer, frames: Sequence[Frame], paths: Sequence[range]) -> int:
    """Slow paths may share an array, and ptxas may have found registers for it."""
    spills = {at for frame in frames for at in frame.spills}
    last_slots: set[int | None] = set()
    for path in paths:
        found = tracer.code.find(opcodes.LOCAL_STORE, path.start, path.stop)
        if stores := [store for store in found if store * BYTES not in spills]:
            # A pointer is slow to trace, and the last element is mostly stored without one.
            direct = [store for store in stores if tracer.is_direct(store)]
            slots = (tracer.slot(store) for store in direct or stores[-1:])
            last_slots.add(max((slot for slot in slots if slot is not None), default=None))
    return len(last_slots - {None}) or len(last_slots)


class _Buffers(NamedTuple):
    stores: list[int]  # the instructions that fill them
    size: int  # of all; calls may share one


def _printf_buffers(tracer: Tracer, kinds: bytes, calls: Iterable[int]) -> _Buffers:
    """The parts of a frame in which printf is given its arguments.

    A buffer starts where its call points, and ends before the next data that is read back.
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
        if (start := tracer.stack_offset(call, _BUFFER_ADDRESS)) is None:
            continue
        limit = min((slot for slot in read if slot > start), default=math.inf)
        for store in own(opcodes.LOCAL_STORE, previous, call):
            if (slot := tracer.slot(store)) is not None and start <= slot < limit:
                stores.append(store)
                end = slot + instructions.width_of(code.word(store))
                taken.update(range(start, end, _BUFFER_ALIGNMENT))
        previous = call
    return _Buffers(stores, len(taken) * _BUFFER_ALIGNMENT)
