"""Theoretical occupancy, by the rules of CUDA 13.5's cuda_occupancy.h.

Dynamic shared memory is chosen at launch, so it is not counted.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec.structs import replace

from cudabuild.report.model import Kernel, Report
from cudabuild.toolchain.archs import arch_order

DEFAULT_BLOCK_SIZE = 256
MAX_REGISTERS = 255
MAX_BLOCK_SIZE = 1024

_WARP = 32
_REGISTERS_PER_SM = 65536
_PARTITIONS = 4
_REGISTER_UNIT = 256
_STATIC_SHARED_LIMIT = 48 * 1024


class Multiprocessor(NamedTuple):
    threads: int
    blocks: int
    shared_kib: int
    barriers: int | None = None  # a limit from sm_90 on


MULTIPROCESSORS = {
    70: Multiprocessor(2048, 32, 96),
    72: Multiprocessor(2048, 32, 96),
    75: Multiprocessor(1024, 16, 64),
    80: Multiprocessor(2048, 32, 164),
    86: Multiprocessor(1536, 16, 100),
    87: Multiprocessor(1536, 16, 164),
    88: Multiprocessor(1536, 16, 100),
    89: Multiprocessor(1536, 24, 100),
    90: Multiprocessor(2048, 32, 228, 64),
    100: Multiprocessor(2048, 32, 228, 64),
    101: Multiprocessor(1536, 24, 228, 24),
    103: Multiprocessor(2048, 32, 228, 32),
    107: Multiprocessor(1024, 16, 228, 16),
    110: Multiprocessor(1536, 24, 228, 24),
    120: Multiprocessor(1536, 24, 100, 24),
    121: Multiprocessor(1536, 24, 100, 24),
}


class Occupancy(NamedTuple):
    fraction: float
    blocks: int
    limited_by: tuple[str, ...]


@lru_cache(maxsize=1 << 14)
def occupancy(
    capability: int, registers: int, shared: int, barriers: int, block_size: int
) -> Occupancy | None:
    if (sm := MULTIPROCESSORS.get(capability)) is None:
        return None
    warps = -(-block_size // _WARP)
    limits = {"warps": sm.threads // _WARP // warps, "blocks": sm.blocks}
    if registers > 0:
        limits["registers"] = _resident_warps(registers) // warps
    reserved, unit = (1024, 128) if capability >= 80 else (0, 256)
    if allocated := _round_up(max(shared, 0) + reserved, unit):
        fits = shared <= _STATIC_SHARED_LIMIT
        limits["shared memory"] = sm.shared_kib * 1024 // allocated if fits else 0
    if sm.barriers and barriers > 0:
        limits["barriers"] = sm.barriers // barriers
    blocks = min(limits.values())
    limiting = tuple(name for name, limit in limits.items() if limit == blocks)
    return Occupancy(round(blocks * warps * _WARP / sm.threads, 4), blocks, limiting)


def largest_block(registers: int) -> int:
    """The most threads that fit into one multiprocessor's registers."""
    return min(MAX_BLOCK_SIZE, _resident_warps(max(registers, 1)) * _WARP)


def most_registers(threads: int, blocks: int) -> int:
    """The most registers a thread can have if that many blocks are to be resident."""
    warps = -(-threads // _WARP) * blocks
    fitting = (r for r in range(MAX_REGISTERS, 0, -1) if _resident_warps(r) >= warps)
    return next(fitting, 0)


def registers_curve(kernel: Kernel) -> list[tuple[int, float]]:
    """Each (most registers, occupancy) step for this kernel's block and shared memory."""
    if kernel.occupancy is None or not kernel.block_size:
        return []
    capability = arch_order(kernel.arch)[0]
    return _steps(capability, kernel.shared_bytes or 0, kernel.barriers or 0, kernel.block_size)


def with_occupancy(report: Report, block_size: int | None) -> Report:
    return replace(report, kernels=[kernel_with_occupancy(k, block_size) for k in report.kernels])


def kernel_with_occupancy(kernel: Kernel, block_size: int | None) -> Kernel:
    capability = arch_order(kernel.arch)[0]
    if kernel.registers is None or kernel.provisional or capability not in MULTIPROCESSORS:
        return kernel
    origin: Literal["launch bounds", "block-size", "default"]
    if kernel.launch_bounds:
        size, origin = kernel.launch_bounds, "launch bounds"
    elif block_size:
        size, origin = block_size, "block-size"
    elif kernel.block_size and kernel.block_size_from:
        size, origin = kernel.block_size, kernel.block_size_from
    else:
        size, origin = DEFAULT_BLOCK_SIZE, "default"
    shared, barriers = kernel.shared_bytes or 0, kernel.barriers or 0
    result = occupancy(capability, kernel.registers, shared, barriers, size)
    assert result
    steps = _steps(capability, shared, barriers, size)
    ceiling = next((most for most, _ in steps if most >= kernel.registers), MAX_REGISTERS)
    return replace(
        kernel,
        max_block_size=min(largest_block(kernel.registers), kernel.launch_bounds or MAX_BLOCK_SIZE),
        block_size=size,
        block_size_from=origin,
        occupancy=result.fraction,
        blocks_per_sm=result.blocks,
        occupancy_limited_by=list(result.limited_by),
        registers_to_next_step=ceiling - kernel.registers if ceiling < MAX_REGISTERS else None,
    )


@lru_cache(maxsize=1 << 12)
def _steps(capability: int, shared: int, barriers: int, block_size: int) -> list[tuple[int, float]]:
    most: dict[float, int] = {}
    for registers in (*range(8, MAX_REGISTERS, 8), MAX_REGISTERS):
        if result := occupancy(capability, registers, shared, barriers, block_size):
            most[result.fraction] = registers
    return [(registers, fraction) for fraction, registers in most.items()]


def _resident_warps(registers: int) -> int:
    per_warp = _round_up(registers * _WARP, _REGISTER_UNIT)
    return _REGISTERS_PER_SM // _PARTITIONS // per_warp * _PARTITIONS


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
