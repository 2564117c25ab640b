"""What would cure a finding, with the present value and one that works."""

from cudabuild.analysis import occupancy
from cudabuild.model.report import Function, Kernel

_MOST = occupancy.MAX_REGISTERS
_FEWER_VALUES = "keep fewer values live, as by unrolling less or with a smaller tile"
_MOST_BLOCKS = 32


def spill_cure(row: Function) -> str:
    if not isinstance(row, Kernel) or not row.registers:
        return f"To end its spills, {_FEWER_VALUES}."
    has = f"It spills at {row.registers} registers"
    if row.jit and row.jit.compiler != "cupy" and row.launch_bounds:
        warps = row.launch_bounds // 32
        return f"{has}, with num_warps={warps}. Use a smaller block, or try other numbers of warps."
    if row.registers >= _MOST - 1:
        return f"{has}, the most that a thread can have: {_FEWER_VALUES}."
    # Each spilled value has a slot on the stack, so this many registers can hold them all.
    needed = min(row.registers + -(-(row.stack_bytes or 0) // 4) + 1, _MOST)
    if not (threads := row.launch_bounds):
        return f"{has}. Raise -maxrregcount or __maxnreg__ to {needed}, or {_FEWER_VALUES}."
    if occupancy.most_registers(threads, 1) < needed:
        fewer = max(n for n in range(32, threads, 32) if occupancy.most_registers(n, 1) >= needed)
        cure = f"__launch_bounds__({fewer}, 1) allows {occupancy.most_registers(fewer, 1)}"
        return f"{has}, under launch bounds of {threads} threads. {cure}, for blocks of {fewer}."
    fitting = (n for n in range(1, _MOST_BLOCKS) if occupancy.most_registers(threads, n) >= needed)
    blocks = max(fitting)
    cure = (
        f"__launch_bounds__({threads}, {blocks}) allows {occupancy.most_registers(threads, blocks)}"
    )
    return f"{has}, under launch bounds of {threads} threads. {cure}."


def next_level(kernel: Kernel) -> str:
    if not (level := occupancy.next_level(kernel)):
        if kernel.occupancy == 1:
            return "Its occupancy is full."
        return "Fewer registers or less shared memory would not raise its occupancy."
    shared = (kernel.shared_bytes or 0) + (kernel.dynamic_shared_bytes or 0)
    changes = {
        "registers": (kernel.registers or 0, level.fewer_registers),
        "bytes of shared memory": (shared, level.fewer_shared_bytes),
    }
    steps = (f"from {now} to {now - less} {unit}" for unit, (now, less) in changes.items() if less)
    return f"For {round(level.fraction * 100, 2):g}% occupancy, go {' and '.join(steps)}."
