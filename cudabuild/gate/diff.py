"""Every figure that differs between two reports, whichever toolkits made them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from cudabuild.analysis.names import identity
from cudabuild.gate.items import Item, items_of_rows
from cudabuild.gate.pairing import Pairing
from cudabuild.gate.places import same_modules
from cudabuild.model.growth import Growth, growth
from cudabuild.model.report import Callee, Function, Report
from cudabuild.toolchain.archs import arch_order

Figure = int | float | None
Trait = int | bool | list[str] | None
Effect = Literal["worse", "better"]

_FRAME = ("spill_store_bytes", "spill_load_bytes", "stack_bytes")
_FIGURES = (
    *_FRAME,
    *("registers", "cumulative_stack_bytes", "shared_bytes", "constant_bytes", "barriers"),
    *("launch_bounds", "dynamic_shared_bytes", "max_block_size", "occupancy"),
)
_TRAITS = (
    *("fp64_instructions", "local_bytes", "mma_instructions", "serialized_mma"),
    *("widest_load", "widest_store", "device_calls", "stub"),
)


class Change(Struct, frozen=True, kw_only=True):
    status: Literal["changed", "added", "removed"]
    effect: Effect | None  # by its spills, else its occupancy
    kernel: str
    old_name: str | None = None  # if it was renamed
    source: str | None
    target: str | None  # for a binary, its file
    variant: str | None
    arch: str | None
    figures: dict[str, tuple[Figure, Figure]]  # before and after
    traits: dict[str, tuple[Trait, Trait]] = {}  # only where both sides show theirs
    code_changed: bool | None = None  # none unless both sides show their machine code
    code_diff: list[str] | None = None  # in unified form, where it was asked for


class Diff(Struct, frozen=True, kw_only=True):
    old_toolkit: str | None
    new_toolkit: str | None
    warnings: list[str]
    changes: list[Change]
    unchanged: int
    size_bytes: tuple[int, int] | None = None  # of all device code, before and after
    growth: Growth | None = None


def diff(old: Report, new: Report) -> Diff:
    pairs = sorted(paired(old, new), key=_worst_first)
    changes = [change_of(before, after) for before, after in pairs]
    shown = [
        c
        for c in changes
        if c.figures or c.traits or c.code_changed or c.old_name or c.status != "changed"
    ]
    return Diff(
        old_toolkit=old.toolkit.version if old.toolkit else None,
        new_toolkit=new.toolkit.version if new.toolkit else None,
        warnings=[*_caveats("OLD", old), *_caveats("NEW", new)],
        changes=sorted(shown, key=lambda change: ("worse", "better", None).index(change.effect)),
        unchanged=len(changes) - len(shown),
        size_bytes=(old.size.bytes, new.size.bytes) if old.size and new.size else None,
        growth=growth(old, new),
    )


def paired(old: Report, new: Report) -> Iterator[tuple[Function | None, Function | None]]:
    archs: dict[str | None, tuple[list[Function], list[Function]]] = defaultdict(lambda: ([], []))
    for side, report in enumerate((old, new)):
        for row in report.rows:
            archs[row.arch][side].append(row)
    for before, after in archs.values():
        yield from _pairs(before, after)


def _pairs(
    before: list[Function], after: list[Function]
) -> Iterator[tuple[Function | None, Function | None]]:
    old, new = (items_of_rows(rows, with_code=True) for rows in (before, after))
    names = same_modules(*({item.place.module for item in side} for side in (old, new)))
    old = [Item(p._replace(module=names.get(p.module, p.module)), entry) for p, entry in old]
    pairing = Pairing(old, new)
    for row, partner in zip(after, pairing.partners(), strict=True):
        yield None if partner is None else before[partner], row
    yield from ((before[index], None) for index in pairing.unpaired())


def _caveats(side: str, report: Report) -> Iterator[str]:
    yield from (f"{side} is incomplete: {gap}" for gap in report.unmeasured)
    if not all(row.optimized for row in report.rows):
        yield f"{side} was built without optimisation"


def change_of(old: Function | None, new: Function | None) -> Change:
    row = new or old
    assert row
    before, after = (_figures(side) if side else {} for side in (old, new))
    figures = {name: (before.get(name), after.get(name)) for name in before | after}
    sizes = [side.code_bytes if side else None for side in (old, new)]
    if None not in sizes or not (old and new):  # a log or an older report has none to compare
        figures["code_bytes"] = sizes[0], sizes[1]
    hashes = [side and side.code_hash for side in (old, new)]
    return Change(
        code_changed=hashes[0] != hashes[1] if all(hashes) else None,
        status="changed" if old and new else "added" if new else "removed",
        effect=_effect(old, new),
        traits=_trait_changes(old, new),
        kernel=row.name,
        old_name=old.name if old and identity(old.name) != identity(row.name) else None,
        source=row.source,
        target=row.target,
        variant=row.variant,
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


def _trait_changes(old: Function | None, new: Function | None) -> dict[str, tuple[Trait, Trait]]:
    if not (old and old.traits and new and new.traits):
        return {}
    pairs = {name: (getattr(old.traits, name), getattr(new.traits, name)) for name in _TRAITS}
    return {name: (a, b) for name, (a, b) in pairs.items() if a != b and None not in (a, b)}


def _effect(old: Function | None, new: Function | None) -> Effect | None:
    """A removed row has none: it may only have a new name."""
    worse_by = next(filter(None, _costs(old, new)), 0) if new else 0
    return "worse" if worse_by > 0 else "better" if worse_by < 0 else None


def _costs(old: Function | None, new: Function | None) -> tuple[int, float]:
    """How many more bytes spill, and how much occupancy is lost. An unknown figure is no change."""
    spills = [_spill_bytes(row) if row else 0 for row in (old, new)]
    before, after = (getattr(row, "occupancy", None) for row in (old, new))
    return (
        0 if spills[0] is None or spills[1] is None else spills[1] - spills[0],
        0 if before is None or after is None else before - after,
    )


def _spill_bytes(row: Function) -> int | None:
    if row.spill_store_bytes is None:
        return None
    return sum(sum(part.spills) for part in (row, *row.callees)) + row.shared_spill


def _worst_first(pair: tuple[Function | None, Function | None]) -> tuple[object, ...]:
    """Rows that are on both sides first, then the largest changes in either direction."""
    row = pair[1] or pair[0]
    assert row
    sizes = (-abs(cost) for cost in _costs(*pair))
    return not all(pair), *sizes, row.source or row.target or "", row.name, arch_order(row.arch)
