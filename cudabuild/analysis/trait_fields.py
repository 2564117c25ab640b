"""Traits as fields of a block, where they travel with the other figures.

Of several device links, the highest of each field counts, so an unknown figure has a field too.
"""

from collections.abc import Mapping
from typing import get_args

from cudabuild.model.traits import DeviceCall, Traits

_READ, _UNKNOWN_LOCAL = "traits", "unknown local bytes"
_FP64, _LOCAL, _MMA = "fp64 instructions", "local bytes", "mma instructions"
_SERIALIZED, _STUB = "serialized mma", "stub"
_BITS = (8, 16, 32, 64, 128, 256)
_LOADS, _STORES = ({bits: f"{bits}-bit {way}" for bits in _BITS} for way in ("loads", "stores"))
_CALLS = {call: f"calls {call}" for call in get_args(DeviceCall)}


def as_fields(traits: Traits | None) -> dict[str, int]:
    if traits is None:
        return {}
    fields = {
        _READ: 1,
        _FP64: traits.fp64_instructions,
        _LOCAL: traits.local_bytes,
        _UNKNOWN_LOCAL: traits.local_bytes is None,
        _MMA: traits.mma_instructions,
        _SERIALIZED: traits.serialized_mma,
        _STUB: traits.stub,
        **{_LOADS[bits]: count for bits, count in traits.global_loads.items()},
        **{_STORES[bits]: count for bits, count in traits.global_stores.items()},
        **{_CALLS[call]: 1 for call in traits.device_calls},
    }
    return {name: int(value) for name, value in fields.items() if value}


def from_fields(fields: Mapping[str, int]) -> Traits | None:
    if _READ not in fields:
        return None
    return Traits(
        fp64_instructions=fields.get(_FP64, 0),
        local_bytes=None if _UNKNOWN_LOCAL in fields else fields.get(_LOCAL, 0),
        mma_instructions=fields.get(_MMA, 0),
        serialized_mma=_SERIALIZED in fields,
        global_loads={bits: fields[name] for bits, name in _LOADS.items() if name in fields},
        global_stores={bits: fields[name] for bits, name in _STORES.items() if name in fields},
        device_calls=[call for call, name in _CALLS.items() if name in fields],
        stub=_STUB in fields,
    )
