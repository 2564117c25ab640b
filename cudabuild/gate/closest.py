"""For each row, the old entries whose names are closest to its own."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from cudabuild.gate.items import Item
from cudabuild.gate.likeness import Cut, Distance, Name, NameIndex
from cudabuild.gate.places import Place

_NO_CUT = Cut()


class Ties(NamedTuple):
    """Each of these rows is as close to each of these entries."""

    distance: Distance
    rows: list[int]
    olds: list[int]


class Closest:
    def __init__(self, before: Sequence[Item], olds: Iterable[int], cut: Cut = _NO_CUT) -> None:
        self._before, self._cut = before, cut
        self._named: dict[Name, list[int]] = defaultdict(list)
        for o in olds:
            self._named[cut.of(before[o].name)].append(o)
        self._index = NameIndex(self._named)

    def ties(
        self,
        now: Sequence[Item],
        rows: Iterable[int],
        is_open: Callable[[int, int], bool] = lambda n, o: True,
    ) -> list[Ties]:
        """The closest first. Among equal names, the place decides."""
        views = defaultdict(list)
        for n in rows if self._named else ():
            views[self._index.view_of(self._cut.of(now[n].name)), now[n].place].append(n)
        near, found = {}, defaultdict[tuple[tuple[Distance, int], tuple[int, ...]], list[int]](list)
        for (view, place), alike in views.items():
            if view not in near:
                near[view] = self._index.near(*view)
            scores = {
                o: (distance, _apart(self._before[o].place, place))
                for name, distance in near[view].items()
                for o in self._named[name]
                if is_open(alike[0], o)
            }
            if best := min(scores.values(), default=None):
                found[best, tuple(sorted(o for o in scores if scores[o] == best))] += alike
        # A row with one choice goes before one with several.
        order = sorted(found, key=lambda key: (key[0], len(key[1])))
        return [Ties(score[0], found[score, olds], list(olds)) for score, olds in order]


def _apart(old: Place, new: Place) -> int:
    return 4 * (old.source != new.source) + 2 * (old.module != new.module) + (old != new)
