"""Which rows a short table shows: the worst ones, grouped by kernel family."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from cudabuild.model.size import family_of

T = TypeVar("T")

_MOST_OF_A_FAMILY = 3


class ShownFamily(NamedTuple, Generic[T]):
    name: str
    shown: list[T]
    hidden: list[T]


def worst_families(
    worst_first: Sequence[T], name_of: Callable[[T], str], most: int, *, varied: bool = True
) -> list[ShownFamily[T]]:
    """`most` items. If `varied`, one large family cannot crowd out all the others."""
    families = [family_of(name_of(item)) for item in worst_first]
    seen: Counter[str] = Counter()
    is_surplus = []
    for family in families:
        seen[family] += 1
        is_surplus.append(varied and seen[family] > _MOST_OF_A_FAMILY)
    chosen = set(sorted(range(len(families)), key=is_surplus.__getitem__)[:most])
    groups: dict[str, tuple[list[T], list[T]]] = defaultdict(lambda: ([], []))
    for index, (family, item) in enumerate(zip(families, worst_first, strict=True)):
        groups[family][index not in chosen].append(item)
    return [ShownFamily(name, shown, hidden) for name, (shown, hidden) in groups.items() if shown]
