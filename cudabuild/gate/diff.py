"""Every figure that differs between two reports, whichever toolkits made them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from cudabuild.measure.names import identity
from cudabuild.report.model import Callee, Function, Report
from cudabuild.toolchain.archs import arch_order

Figure = int | float | None

_FRAME = ("spill_store_bytes", "spill_load_bytes", "stack_bytes")
_FIGURES = (
    *_FRAME,
    *("registers", "cumulative_stack_bytes", "shared_bytes", "constant_bytes", "barriers"),
    *("launch_bounds", "max_block_size", "occupancy"),
)


class Change(Struct, frozen=True, kw_only=True):
    status: Literal["changed", "added", "removed"]
    kernel: str
    source: str | None
    arch: str | None
    figures: dict[str, tuple[Figure, Figure]]  # before and after


class Diff(Struct, frozen=True, kw_only=True):
    old_toolkit: str | None
    new_toolkit: str | None
    warnings: list[str]
    changes: list[Change]
    unchanged: int


def diff(old: Report, new: Report) -> Diff:
    groups: dict[tuple[str, str | None], tuple[list[Function], list[Function]]]
    groups = defaultdict(lambda: ([], []))
    for side, report in enumerate((old, new)):
        for row in report.rows:
            groups[identity(row.name), row.arch][side].append(row)
    changes = [_change(a, b) for before, after in groups.values() for a, b in _pairs(before, after)]
    shown = [change for change in changes if change.figures or change.status != "changed"]
    return Diff(
        old_toolkit=old.toolkit.version if old.toolkit else None,
        new_toolkit=new.toolkit.version if new.toolkit else None,
        warnings=[*_caveats("OLD", old), *_caveats("NEW", new)],
        changes=sorted(shown, key=_worst_first),
        unchanged=len(changes) - len(shown),
    )


def _caveats(side: str, report: Report) -> Iterator[str]:
    yield from (f"{side} is incomplete: {gap}" for gap in report.unmeasured)
    if not all(row.optimized for row in report.rows):
        yield f"{side} was built without optimisation"


def _pairs(
    before: list[Function], after: list[Function]
) -> Iterator[tuple[Function | None, Function | None]]:
    """Among namesakes, pair the unchanged first, then those in one file, then the rest."""
    before, after = (sorted(rows, key=lambda row: row.worst_spill) for rows in (before, after))
    keys = (lambda r: (r.source, *_figures(r).items()), lambda r: r.source, lambda r: None)
    for key in keys if before and after else ():
        waiting = defaultdict(list)
        for row in reversed(before):
            waiting[key(row)].append(row)
        unpaired = []
        for row in after:
            if waiting[key(row)]:
                yield waiting[key(row)].pop(), row
            else:
                unpaired.append(row)
        before, after = [row for rows in waiting.values() for row in rows], unpaired
    yield from ((row, None) for row in before)
    yield from ((None, row) for row in after)


def _change(old: Function | None, new: Function | None) -> Change:
    row = new or old
    assert row
    before, after = (_figures(side) if side else {} for side in (old, new))
    figures = {name: (before.get(name), after.get(name)) for name in before | after}
    return Change(
        status="changed" if old and new else "added" if new else "removed",
        kernel=row.name,
        source=row.source,
        arch=row.arch,
        figures={
            name: (a, b) for name, (a, b) in figures.items() if a != b and (a or b or (old and new))
        },
    )


def _figures(row: Function) -> dict[str, Figure]:
    figures: dict[str, Figure] = {name: getattr(row, name, None) for name in _FIGURES}
    figures["shared_spill_bytes"] = row.shared_spill
    clones: dict[str, list[Callee]] = defaultdict(list)
    for callee in row.callees:
        clones[identity(callee.name)].append(callee)
    for name, callees in clones.items():
        for number, callee in enumerate(callees):
            label = f"callee {name}" + (f" #{number + 1}" if number else "")
            figures |= {f"{label} {figure}": getattr(callee, figure) for figure in _FRAME}
    return figures


def _worst_first(change: Change) -> tuple[object, ...]:
    spills = (pair for name, pair in change.figures.items() if "spill_" in name)
    growth = sum((after or 0) - (before or 0) for before, after in spills)
    return -growth, change.source or "", change.kernel, arch_order(change.arch)
