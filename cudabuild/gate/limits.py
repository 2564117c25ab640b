"""Budgets and waivers."""

from collections.abc import Iterator, Sequence
from functools import cache

from msgspec import Struct

from cudabuild.gate.verdict import Finding, about
from cudabuild.measure.occupancy import largest_block
from cudabuild.measure.patterns import Patterns
from cudabuild.report.model import Function, Kernel
from cudabuild.settings.model import Limit
from cudabuild.toolchain.archs import sm_names

SPILL_KEY = "max-spill-bytes"
_STACK_KEY = "max-stack-bytes"
_KEYS = (SPILL_KEY, "max-registers", _STACK_KEY, "max-shared-bytes", "min-occupancy")


class Bound(Struct, frozen=True):
    value: float
    limit: Limit


class Limits:
    """The limits in force, and which of them have matched so far."""

    def __init__(self, limits: Sequence[Limit]) -> None:
        self._limits = [
            (
                limit,
                None
                if limit.arch is None
                else sm_names(limit.arch, f"the limit on {limit.kernel}"),
            )
            for limit in limits
        ]
        self._matched: set[int] = set()
        self._matching = cache(Patterns([limit.kernel for limit in limits]).matching)

    def bounds(self, row: Function) -> dict[str, Bound]:
        if not self._limits:
            return {}
        bounds = {}
        for index in self._matching(row.name):
            limit, archs = self._limits[index]
            if archs is None or row.arch in archs or (row.arch or "").rstrip("af") in archs:
                self._matched.add(index)
                for key in _KEYS:
                    if (value := getattr(limit, key.replace("-", "_"))) is not None:
                        bounds[key] = Bound(value, limit)
        return bounds

    def unmatched(self) -> Iterator[Finding]:
        for index, (limit, archs) in enumerate(self._limits):
            if index not in self._matched:
                where = f" on {', '.join(archs)}" if archs else ""
                yield Finding(
                    severity="warning",
                    kind="limit-unmatched",
                    message=f"the limit on {limit.kernel!r} matches no kernel{where}",
                    fix="correct its pattern (`cudabuild report` shows the names), or remove it",
                )


def breaches(row: Function, bounds: dict[str, Bound]) -> Iterator[Finding]:
    for key, bound in bounds.items():
        why = f" ({bound.limit.reason})" if bound.limit.reason else ""
        rule = f"{key} = {bound.value:g} of the limit on {bound.limit.kernel!r}{why}"
        if key == _STACK_KEY and isinstance(row, Kernel) and row.unknown_stack:
            message = f"its stack has no bound, as under recursion, so it may break {rule}"
            fix = "remove the recursion, or narrow the limit to other kernels"
            yield about(row, "cannot-judge", "limit-unmeasured", message, fix)
        for label, figure in _figures(row, key):
            if figure is None:
                fix = "build it so that it is measured (link relocatable code), or drop the limit"
                yield about(
                    row, "cannot-judge", "limit-unmeasured", f"no {label} figure for {rule}", fix
                )
            elif figure < bound.value if key.startswith("min") else figure > bound.value:
                yield about(row, "failure", "limit", f"{label} {figure:g} breaks {rule}")


def block_size_breach(row: Function, block_size: int | None) -> Iterator[Finding]:
    """A kernel without launch bounds must be able to launch with the project's block size."""
    if not block_size or not isinstance(row, Kernel) or row.launch_bounds or row.discarded:
        return
    if row.registers is None or row.provisional:
        message = f"its final register count, which block-size = {block_size} needs, is unknown"
        yield about(row, "cannot-judge", "limit-unmeasured", message, "run the device link")
    elif (largest := largest_block(row.registers)) < block_size:
        message = (
            f"{row.registers} registers allow {largest} threads a block, "
            f"fewer than block-size = {block_size}"
        )
        if row.launch_bounds is None:
            fix = "gate a build with uncompressed device code, which shows its launch bounds"
            yield about(row, "cannot-judge", "limit-unmeasured", message, fix)
        else:
            yield about(row, "failure", "block-size", message)


def _figures(row: Function, key: str) -> Iterator[tuple[str, float | None]]:
    if key == SPILL_KEY:
        for part in (row, *row.callees):
            prefix = "" if part is row else f"callee {part.name}: "
            yield from zip(
                (f"{prefix}spill stores", f"{prefix}spill loads"), part.spills, strict=True
            )
        yield "spills into shared memory", row.shared_spill
    elif not isinstance(row, Kernel):
        if key == _STACK_KEY:
            yield "stack", row.stack_bytes
    elif not row.discarded:
        stack = row.stack_bytes
        if stack is not None:
            deepest = max((callee.stack_bytes or 0 for callee in row.callees), default=0)
            stack = max(row.cumulative_stack_bytes or 0, stack + deepest)
        label, figure = {
            "max-registers": ("registers", row.registers),
            _STACK_KEY: ("stack", stack),
            "max-shared-bytes": ("shared memory", row.shared_bytes),
            "min-occupancy": ("occupancy", row.occupancy),
        }[key]
        yield label, None if row.provisional else figure
