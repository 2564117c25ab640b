"""How many bits each global load and store moves for one thread."""

from functools import cache

from cudabuild.analysis.binaries import opcodes
from cudabuild.analysis.binaries.own_code import Own

_BITS = (8, 16, 32, 64, 128, 256)
# The byte that stands for each, and its bits.
LOADS, STORES = dict(enumerate(_BITS, 1)), dict(enumerate(_BITS, 1 + len(_BITS)))

_USUAL = (8, 8, 16, 16, 32, 64, 128, 128)  # by the three bits from bit 73 on
_NEW_ASYNC = (32, 32, 64, 64, 128, 128, 128, 128)
_FIRST_WITH_NEW_ASYNC = 100
_BULK = (128,) * 8  # the tensor memory accelerator moves 16 aligned bytes at least
_SIZE_FIELD = bytes(value >> 1 & 7 for value in range(256))


def of_each(own: Own) -> bytes:
    """Each instruction's key in LOADS or STORES, or 0. A generic address counts as global."""
    rows, keys = _tables(own.code.arch >= _FIRST_WITH_NEW_ASYNC)
    sizes = own.code.column(9).translate(_SIZE_FIELD)
    cells = int.from_bytes(own.kinds.translate(rows)) | int.from_bytes(sizes)
    return cells.to_bytes(len(sizes)).translate(keys)


@cache
def _tables(has_new_async: bool) -> tuple[bytes, bytes]:
    """Each kind's row of eight cells, and the key in each cell."""

    def row(keys: dict[int, int], widths: tuple[int, ...]) -> bytes:
        return bytes(min(keys) + _BITS.index(bits) for bits in widths)

    by_kind = {
        opcodes.LOAD: row(LOADS, _USUAL),
        opcodes.GENERIC_LOAD: row(LOADS, _USUAL),
        opcodes.ASYNC_LOAD: row(LOADS, _NEW_ASYNC if has_new_async else _USUAL),
        opcodes.LOAD_256: row(LOADS, (256,) * 8),
        opcodes.BULK_LOAD: row(LOADS, _BULK),
        opcodes.STORE: row(STORES, _USUAL),
        opcodes.GENERIC_STORE: row(STORES, _USUAL),
        opcodes.STORE_256: row(STORES, (256,) * 8),
        opcodes.BULK_STORE: row(STORES, _BULK),
        # Its field says where to: 1 from global to shared memory, 2 the other way.
        opcodes.BULK_COPY: (b"\0" + row(LOADS, (128,)) + row(STORES, (128,))).ljust(8, b"\0"),
    }
    starts = {kind[0]: 8 * number for number, kind in enumerate(by_kind, 1)}
    keys = bytes(8) + b"".join(by_kind.values())
    return bytes(starts.get(kind, 0) for kind in range(256)), keys.ljust(256, b"\0")
