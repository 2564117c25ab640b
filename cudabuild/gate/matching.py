"""Pair each kernel of a build with at most one entry of the baseline."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cudabuild.gate.baseline import NO_SOURCE, RANK, Entry, Section, Spills


class Item(NamedTuple):
    source: str
    entry: Entry

    @property
    def place(self) -> tuple[str, str]:
        return self.source, self.entry.target


class Pairing(NamedTuple):
    partners: list[Item | None]  # for each current item
    gone: list[Item]


def items_of(section: Section) -> list[Item]:
    return [Item(source, entry) for source, entries in section.items() for entry in entries]


def within(now: Spills, before: Spills | None, tolerance: int) -> bool:
    stores, loads = before.spills if before else (0, 0)
    return now.spill_store_bytes <= stores + tolerance and now.spill_load_bytes <= loads + tolerance


def shared_within(now: Entry, before: Entry | None, tolerance: int) -> bool:
    return now.shared_spill_bytes <= (before.shared_spill_bytes if before else 0) + tolerance


def callee_partners(now: Entry, before: Entry | None, tolerance: int) -> list[Spills | None]:
    """For each callee, the baseline's callee that covers it, else one of its name that is left."""
    old, new = before.callees if before else [], now.callees
    needy = [n for n, callee in enumerate(new) if not within(callee, None, tolerance)]
    matched = _largest_matching(
        needy,
        lambda n: [
            o for o, c in enumerate(old) if c.name == new[n].name and within(new[n], c, tolerance)
        ],
    )
    spare = [callee for o, callee in enumerate(old) if o not in matched.values()]
    return [
        old[matched[n]] if n in matched else next((c for c in spare if c.name == callee.name), None)
        for n, callee in enumerate(new)
    ]


def excuses(before: Entry | None, now: Entry, tolerance: int) -> bool:
    if not within(now, before, tolerance) or not shared_within(now, before, tolerance):
        return False
    partners = callee_partners(now, before, tolerance) if now.callees else []
    return all(within(c, p, tolerance) for c, p in zip(now.callees, partners, strict=True))


def pair(before: Sequence[Item], now: Sequence[Item], tolerance: int) -> Pairing:
    """Excuse as many spills as one-to-one pairs can; the order of the items does not matter."""
    groups: dict[tuple[str, bool], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((before, now)):
        for index, (_, entry) in enumerate(items):
            groups[entry.name, entry.function][side].append(index)
    partners: list[Item | None] = [None] * len(now)
    gone = []
    for old, new in groups.values():
        if len(old) == len(new) == 1:
            partners[new[0]] = before[old[0]]
            continue
        for n, o in _by_variant({o: before[o] for o in old}, {n: now[n] for n in new}).items():
            partners[n] = before[o]
            old.remove(o)
            new.remove(n)
        old.sort(key=lambda index: _costliest_first(before[index]))
        new.sort(key=lambda index: _costliest_first(now[index]))
        matched = _pair_namesakes([before[o] for o in old], [now[n] for n in new], tolerance)
        for n, o in matched.items():
            partners[new[n]] = before[old[o]]
        taken = set(matched.values())
        gone += [before[index] for o, index in enumerate(old) if o not in taken]
    return Pairing(partners, gone)


def _by_variant(old: dict[int, Item], new: dict[int, Item]) -> dict[int, int]:
    """The pairs that leave no choice, so that two variants or lambdas cannot trade spills."""
    has_places = all(item.source for side in (old, new) for item in side.values())

    def key(item: Item) -> tuple[object, str]:
        return item.place if has_places else None, item.entry.variant

    sizes = [Counter(key(item)[0] for item in side.values()) for side in (old, new)]
    counts = [Counter(map(key, side.values())) for side in (old, new)]
    olds = {key(item): o for o, item in old.items()}
    pairs = {}
    for n, item in new.items():
        place, variant = known = key(item)
        # A lambda that comes or goes moves the ranks of the others.
        is_steady = RANK not in variant or sizes[0][place] == sizes[1][place]
        if variant and is_steady and counts[0][known] == counts[1][known] == 1:
            pairs[n] = olds[known]
    return pairs


def _pair_namesakes(old: list[Item], new: list[Item], tolerance: int) -> dict[int, int]:
    # A kernel moves only out of a file that lost one of that name, into a file that gained one.
    # Otherwise one static kernel's cure would pay for its namesake's new spill.
    balance = Counter(item.place for item in new)
    balance.subtract(item.place for item in old)
    by_place = defaultdict(list)
    for o, item in enumerate(old):
        by_place[item.place].append(o)
    leavers = [o for o, item in enumerate(old) if balance[item.place] < 0]

    def candidates(n: int) -> list[int]:
        place = new[n].place
        if new[n].source == NO_SOURCE:
            return list(range(len(old)))
        return by_place[place] + (leavers if balance[place] > 0 else [])

    def excusing(n: int) -> list[int]:
        return [o for o in candidates(n) if excuses(old[o].entry, new[n].entry, tolerance)]

    # Unchanged kernels come first, which keeps a large group of namesakes cheap.
    twins = defaultdict(list)
    for o, item in enumerate(old):
        twins[_costliest_first(item)].append(o)
    needy = [n for n, item in enumerate(new) if not excuses(None, item.entry, tolerance)]
    seed = {n: twins[key].pop() for n in needy if twins[key := _costliest_first(new[n])]}
    matched = _largest_matching(needy, excusing, seed)
    taken = set(matched.values())
    # What is left needs no excuse or has none; it is paired only to say what changed.
    for choices in (lambda n: _drain(twins[_costliest_first(new[n])]), candidates):
        for n in range(len(new)):
            free = (o for o in choices(n) if o not in taken) if n not in matched else iter(())
            if len(taken) < len(old) and (o := next(free, -1)) >= 0:
                matched[n] = o
                taken.add(o)
    return matched


def _drain(stack: list[int]) -> Iterator[int]:
    while stack:
        yield stack.pop()


def _largest_matching(
    left: Sequence[int], edges: Callable[[int], list[int]], seed: dict[int, int] | None = None
) -> dict[int, int]:
    """Maximum bipartite matching, by breadth-first augmenting paths."""
    matched = dict(seed or {})
    owner = {right: node for node, right in matched.items()}
    for start in (node for node in left if node not in matched):
        reached_from: dict[int, int] = {}
        queue = deque([start])
        free: int | None = None
        while queue and free is None:
            node = queue.popleft()
            for right in edges(node):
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


def _costliest_first(item: Item) -> tuple[object, ...]:
    entry = item.entry
    callees = tuple((c.name, c.spills) for c in entry.callees)
    return -entry.total, entry.spills, callees, item.place, entry.max_block_size
