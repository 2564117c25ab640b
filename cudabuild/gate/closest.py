"""For each row, the old entries whose names are closest to its own."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from cudabuild.gate.items import Item
from cudabuild.gate.likeness import Cut, Distance, Name, NameIndex, index_of
from cudabuild.gate.places import Place

_NO_CUT = Cut()


class Ties(NamedTuple):
    """Each of these rows is as close to each of these entries."""

    distance: Distance
    rows: list[int]
    olds: list[int]


class Closest:
    """Each of the `pools` is searched apart, so that a large one cannot crowd out a small one."""

    def __init__(self, before: Sequence[Item], *pools: Iterable[int], cut: Cut = _NO_CUT) -> None:
        self._before, self._cut = before, cut
        self._pools: list[tuple[NameIndex, dict[Name, list[int]]]] = []
        for olds in pools:
            named = defaultdict(list)
            for o in olds:
                named[cut.of(before[o].name)].append(o)
            self._pools += [(index_of(frozenset(named)), named)] if named else []

    def ties(
        self, now: Sequence[Item], rows: Iterable[int], is_open: Callable[[int, int], bool]
    ) -> list[Ties]:
        """The closest first. Among equal names, the place decides."""
        alike = defaultdict(list)
        for n in rows:
            name = self._cut.of(now[n].name)
            alike[now[n].place, *(id(index.near(name)) for index, _ in self._pools)].append(n)
        found: dict[tuple[tuple[Distance, int], tuple[int, ...]], list[int]] = defaultdict(list)
        for group in alike.values():
            scores = dict(self._scores(now[group[0]], partial(is_open, group[0])))
            if best := min(scores.values(), default=None):
                found[best, tuple(sorted(o for o in scores if scores[o] == best))] += group
        # A row with one choice goes before one with several.
        order = sorted(found, key=lambda key: (key[0], len(key[1])))
        return [Ties(score[0], found[score, olds], list(olds)) for score, olds in order]

    def _scores(
        self, new: Item, is_open: Callable[[int], bool]
    ) -> Iterator[tuple[int, tuple[Distance, int]]]:
        for index, named in self._pools:
            least = None
            for distance, name in index.near(self._cut.of(new.name)):
                if least and distance > least:
                    break
                for o in filter(is_open, named[name]):
                    least = distance
                    yield o, (distance, _apart(self._before[o].place, new.place))


def _apart(old: Place, new: Place) -> int:
    return 4 * (old.source != new.source) + 2 * (old.module != new.module) + (old != new)
