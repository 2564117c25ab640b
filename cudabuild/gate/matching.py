"""Pair each kernel of a build with at most one entry of the baseline."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from cudabuild.gate.baseline import RANK, Entry, Section, Spills, entries_of
from cudabuild.gate.places import Place, is_jit, same_modules, toolkit_of
from cudabuild.measure.names import ANONYMOUS, without_parameters
from cudabuild.report.model import Function

MayMove = Callable[[Place, Place], bool]


class Item(NamedTuple):
    place: Place
    entry: Entry


class Pairing(NamedTuple):
    partners: list[int | None]  # for each current item, a position among the old ones
    unpaired: list[int]  # the other old ones


def compile_variant(toolkit: str, entry: Entry) -> str:
    if is_jit(toolkit):  # each kernel of a Python file is compiled alone
        return f"{entry.name} {entry.tuned_for or entry.variant}"
    return entry.variant.rpartition(RANK)[0] if RANK in entry.variant else entry.variant


def item_of(toolkit: str, source: str, entry: Entry) -> Item:
    return Item(Place(toolkit, source, entry.target, compile_variant(toolkit, entry)), entry)


def items_of(toolkit: str, section: Section) -> list[Item]:
    return [item_of(toolkit, source, e) for source, entries in section.items() for e in entries]


def items_of_rows(rows: Sequence[Function]) -> list[Item]:
    entries = zip(rows, entries_of(rows), strict=True)
    return [item_of(toolkit_of(row), row.source or "", entry) for row, entry in entries]


def pair_rows(
    before: Sequence[Function], after: Sequence[Function]
) -> Iterator[tuple[Function | None, Function | None]]:
    """The rows of one arch in two reports, whichever toolkits made them."""
    old, new = items_of_rows(before), items_of_rows(after)
    names = same_modules(*({item.place.module for item in side} for side in (old, new)))
    old = [Item(p._replace(module=names.get(p.module, p.module)), entry) for p, entry in old]
    partners, unpaired = pair(old, new, 0)
    for row, partner in zip(after, partners, strict=True):
        yield None if partner is None else before[partner], row
    yield from ((before[index], None) for index in unpaired)


def template_of(name: str) -> str:
    """The name without parameters and template arguments."""
    head, bracket, rest = without_parameters(name.replace(f"{ANONYMOUS}::", "")).partition("<")
    return head + rest.rpartition(">")[2] if bracket else head


def within(now: Spills, before: Spills | None, tolerance: int) -> bool:
    stores, loads = before.spills if before else (0, 0)
    return now.spill_store_bytes <= stores + tolerance and now.spill_load_bytes <= loads + tolerance


def shared_within(now: Entry, before: Entry | None, tolerance: int) -> bool:
    return now.shared_spill_bytes <= (before.shared_spill_bytes if before else 0) + tolerance


def callee_partners(now: Entry, before: Entry | None, tolerance: int) -> list[Spills | None]:
    """For each callee, the baseline's callee that covers it, else one of its name that is left."""
    old, new = before.callees if before else [], now.callees
    kept = {callee.name for callee in old} & {callee.name for callee in new}
    old_names, new_names = (
        [c.name if c.name in kept else template_of(c.name) for c in side] for side in (old, new)
    )

    def namesakes(n: int) -> list[int]:
        return [o for o, name in enumerate(old_names) if name == new_names[n]]

    needy = [n for n, callee in enumerate(new) if not within(callee, None, tolerance)]
    matched = _largest_matching(
        needy, lambda n: [o for o in namesakes(n) if within(new[n], old[o], tolerance)]
    )
    taken = set(matched.values())
    return [
        old[matched[n]]
        if n in matched
        else next((old[o] for o in namesakes(n) if o not in taken), None)
        for n in range(len(new))
    ]


def excuses(before: Entry | None, now: Entry, tolerance: int) -> bool:
    if not within(now, before, tolerance) or not shared_within(now, before, tolerance):
        return False
    partners = callee_partners(now, before, tolerance) if now.callees else []
    return all(within(c, p, tolerance) for c, p in zip(now.callees, partners, strict=True))


def exact_name(item: Item) -> str:
    entry = item.entry
    return f"{entry.name} {entry.variant}" if is_jit(item.place.toolkit) else entry.name


def plain_name(item: Item) -> str:
    return without_parameters(item.entry.name)


def pair(
    before: Sequence[Item],
    now: Sequence[Item],
    tolerance: int,
    may_move: MayMove = lambda old, new: True,
) -> Pairing:
    """By name; then what is left by the name without parameters; then by the template.

    At each step, one-to-one pairs excuse as many spills as they can.
    """
    if unchanged := _in_place(before, now):
        return unchanged
    partners: list[int | None] = [None] * len(now)
    unpaired, new_ones = list(range(len(before))), list(range(len(now)))
    for name_of in (exact_name, plain_name, lambda item: template_of(item.entry.name)):
        groups: dict[tuple[str, bool], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, items, waiting in ((0, before, unpaired), (1, now, new_ones)):
            for index in waiting if unpaired and new_ones else ():
                groups[name_of(items[index]), items[index].entry.function][side].append(index)
        for old, new in groups.values():
            if len(old) == len(new) == 1:
                places = before[old[0]].place, now[new[0]].place
                partners[new[0]] = old[0] if places[0] == places[1] or may_move(*places) else None
            elif old and new:
                group = _Group({o: before[o] for o in old}, {n: now[n] for n in new}, may_move)
                for n, o in group.pairs(tolerance).items():
                    partners[n] = o
        taken = set(partners)
        unpaired = [o for o in unpaired if o not in taken]
        new_ones = [n for n in new_ones if partners[n] is None]
    return Pairing(partners, unpaired)


def _in_place(before: Sequence[Item], now: Sequence[Item]) -> Pairing | None:
    """The usual case: each compile has the same kernels as before, and no namesakes."""
    positions = {(place, e.name, e.function): o for o, (place, e) in enumerate(before)}
    partners = [positions.pop((place, e.name, e.function), None) for place, e in now]
    is_whole = len(before) == len(now) and None not in partners
    return Pairing(partners, []) if is_whole else None


class _Group:
    """The old and the new kernels of one name."""

    def __init__(self, old: dict[int, Item], new: dict[int, Item], may_move: MayMove) -> None:
        self._old, self._new, self._may_move = old, new, may_move
        self._at: dict[Place, list[int]] = {item.place: [] for item in old.values()}
        self._sizes = [Counter(item.place for item in side.values()) for side in (old, new)]
        self._balance: Counter[Hashable] = Counter()
        for sign, sizes in zip((-1, 1), self._sizes, strict=True):
            for place, count in sizes.items():
                for scope in _scopes(place):
                    self._balance[scope] += sign * count
        self._origins: dict[Place, list[Place]] = {}

    def pairs(self, tolerance: int) -> dict[int, int]:
        forced = self._by_rank()
        taken = set(forced.values())
        old = sorted(self._old.keys() - taken, key=lambda o: _costliest_first(self._old[o]))
        new = sorted(self._new.keys() - forced.keys(), key=lambda n: _costliest_first(self._new[n]))
        for o in old:
            self._at[self._old[o].place].append(o)

        def excusing(n: int) -> list[int]:
            place, entry = self._new[n]
            choices = (o for origin in self._origins_of(place) for o in self._at[origin])
            return [o for o in choices if excuses(self._old[o].entry, entry, tolerance)]

        # Unchanged kernels come first, which keeps a large group cheap.
        needy = [n for n in new if not excuses(None, self._new[n].entry, tolerance)]
        matched = _largest_matching(needy, excusing, self._alike(old, needy, _figures))
        # What is left needs no excuse or has none; it is paired only to say what changed.
        for key in (_figures, _traits, lambda entry: None):
            taken = set(matched.values())
            left = (n for n in new if n not in matched)
            matched |= self._alike([o for o in old if o not in taken], left, key)
        return forced | matched

    def _origins_of(self, place: Place) -> list[Place]:
        """A kernel moves only out of a compile, file or module that lost one, into one that gained.

        Otherwise one static kernel's cure would pay for its namesake's new spill.
        """
        if place not in self._origins:
            balance = self._balance
            self._origins[place] = [place] * (place in self._at) + [
                other
                for other in (self._at if balance[place] > 0 else ())
                if balance[other] < 0
                and all(
                    left == entered or balance[left] < 0 < balance[entered]
                    for left, entered in zip(_scopes(other), _scopes(place), strict=True)
                )
                and self._may_move(other, place)
            ]
        return self._origins[place]

    def _alike(
        self, old: list[int], new: Iterable[int], key: Callable[[Entry], Hashable]
    ) -> dict[int, int]:
        waiting = defaultdict(list)
        for o in reversed(old):
            waiting[self._old[o].place, key(self._old[o].entry)].append(o)
        pairs = {}
        for n in new if old else ():
            place, wanted = self._new[n].place, key(self._new[n].entry)
            stacks = (waiting.get((origin, wanted)) for origin in self._origins_of(place))
            if stack := next(filter(None, stacks), None):
                pairs[n] = stack.pop()
        return pairs

    def _by_rank(self) -> dict[int, int]:
        """Lambdas keep their order, so that two cannot trade spills, unless one comes or goes."""
        ranked = defaultdict(list)
        for o, (_, entry) in self._old.items():
            if RANK in entry.variant:
                ranked[entry.name, entry.variant.rpartition(RANK)[2]].append(o)
        pairs: dict[int, int] = {}
        for n, (place, entry) in self._new.items() if ranked else ():
            same_rank = ranked[entry.name, entry.variant.rpartition(RANK)[2]]
            fitting = [o for o in same_rank if self._old[o].place in self._origins_of(place)]
            if (
                len(fitting) == 1
                and self._sizes[0][self._old[fitting[0]].place] == self._sizes[1][place]
            ):
                pairs[n] = fitting[0]
        claims = Counter(pairs.values())
        return {n: o for n, o in pairs.items() if claims[o] == 1}


def _scopes(place: Place) -> tuple[Hashable, ...]:
    return place, ("source", place.source), ("module", place.module), ("toolkit", place.toolkit)


def _largest_matching(
    left: Sequence[int], edges: Callable[[int], list[int]], seed: dict[int, int] | None = None
) -> dict[int, int]:
    """Maximum bipartite matching, by breadth-first augmenting paths."""
    matched = dict(seed or {})
    owner = {right: node for node, right in matched.items()}
    known: dict[int, list[int]] = {}
    for start in (node for node in left if node not in matched):
        reached_from: dict[int, int] = {}
        queue = deque([start])
        free: int | None = None
        while queue and free is None:
            if (node := queue.popleft()) not in known:
                known[node] = edges(node)
            for right in known[node]:
                if right not in reached_from:
                    reached_from[right] = node
                    if right not in owner:
                        free = right
                        break
                    queue.append(owner[right])
        while free is not None:
            node = owner[free] = reached_from[free]
            matched[node], free = free, matched.get(node)
    return matched


def _figures(entry: Entry) -> Hashable:
    callees = tuple((c.name, c.spills) for c in entry.callees)
    return entry.spills, entry.shared_spill_bytes, callees, entry.max_block_size, entry.traits


def _traits(entry: Entry) -> Hashable:
    """Those that seldom change by themselves."""
    traits = entry.traits
    return traits and (traits.fp64, traits.tensor_cores, traits.stub, bool(traits.local_bytes))


def _costliest_first(item: Item) -> tuple[object, ...]:
    place, entry = item
    callees = tuple((c.name, c.spills) for c in entry.callees)
    cost = entry.discarded, -entry.total, entry.spills, callees
    return *cost, place, entry.name, entry.max_block_size
