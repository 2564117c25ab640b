"""What a row's machine code does, beyond the resources that it takes."""

from typing import Literal

from msgspec import Struct

DeviceCall = Literal["assert", "malloc", "printf"]
ACCESS_BITS = (8, 16, 32, 64, 128, 256)  # the widths of global loads and stores

# Objects on the stack are aligned to as many bytes, so an unrelated edit can add less as padding.
_STACK_ALIGNMENT = 16


class Traits(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Of a function and its callees. The counts are of instructions, not of how often they run.

    What the math library and printf bring with them is left out.
    """

    fp64_instructions: int = 0  # arithmetic and comparisons; a conversion alone is neither
    local_bytes: int | None = 0  # its own data on the stack, with no spills; None if unknown
    mma_instructions: int = 0  # for the tensor cores
    serialized_mma: bool = False  # it waits for each wgmma before it starts the next
    global_loads: dict[int, int] = {}  # by width in bits
    global_stores: dict[int, int] = {}
    device_calls: list[DeviceCall] = []
    stub: bool = False  # a kernel that only returns or traps, with or without a message

    @property
    def widest_load(self) -> int:
        """In bits, or 0 if it loads nothing."""
        return max(self.global_loads, default=0)

    @property
    def widest_store(self) -> int:
        return max(self.global_stores, default=0)


def keeps_more_on_the_stack(before: int | None, after: int | None) -> bool:
    """Compares two `local_bytes`."""
    if before is None or after is None:
        return False
    return after >= before + _STACK_ALIGNMENT if before else after > 0
