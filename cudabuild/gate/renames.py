"""Which family of kernels went on under another name."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from typing import NamedTuple

from cudabuild.gate import likeness
from cudabuild.gate.items import Item

_FEW = 32


class Family(NamedTuple):
    """The instances of one template that have no partner yet."""

    leaf: str
    is_function: bool
    origins: frozenset[str]
    parameters: frozenset[tuple[str, ...]]
    figures: frozenset[Hashable]
    unusual: frozenset[Hashable]  # those of its figures that a plain kernel does not have
    numbers: list[int]


def family_of(items: Sequence[Item], numbers: list[int]) -> Family:
    members = [items[number] for number in numbers]
    return Family(
        *members[0].family,
        origins=frozenset(item.place.origin for item in members),
        parameters=frozenset(item.name.parameters for item in members) - {()},
        figures=frozenset(item.figures for item in members),
        unusual=frozenset(item.figures for item in members if any(item.outline)),
        numbers=numbers,
    )


def likeliest_renames(
    olds: Sequence[Family], news: Sequence[Family], moves: Set[tuple[str, str]], *, is_guess: bool
) -> Iterator[tuple[Family, Family]]:
    """A name that gained or lost words at its end, as `scale_v2` did, in the same or a new file.

    A guess needs only a shared file, parameter list or unusual figures. `moves` has the old and
    the new origin of each kernel that was paired.
    """
    came_from = defaultdict(set)
    for old_origin, new_origin in moves:
        came_from[new_origin].add(old_origin)
    holders: dict[Hashable, set[int]] = defaultdict(set)
    for o, old in enumerate(olds):
        words = likeness.words_of(old.leaf)
        keys = (("whole", words), *(("start", words[:n]) for n in range(1, len(words))))
        for key in (*keys, *(("word", word) for word in words), *_clues(old, old.origins)):
            holders[key].add(o)
    scored = []
    for n, new in enumerate(news):
        words = likeness.words_of(new.leaf)
        earlier = frozenset().union(*(came_from[origin] for origin in new.origins))
        related = (("start", words), *(("whole", words[:n]) for n in range(1, len(words) + 1)))
        clues = _clues(new, new.origins | earlier) if is_guess else related
        fitting = set[int]().union(*(holders[clue] for clue in clues))
        for having in sorted((holders["word", word] for word in words), key=len):
            fitting = fitting & having or fitting if len(fitting) > _FEW else fitting
        for o, old in ((o, olds[o]) for o in fitting if olds[o].is_function == new.is_function):
            is_beside = not old.origins.isdisjoint(new.origins | earlier)
            if is_guess or is_beside or not earlier:
                shared = (old.parameters & new.parameters, old.figures & new.figures)
                ours, theirs = set(words), set(likeness.words_of(old.leaf))
                score = *map(bool, shared), is_beside, -len(ours ^ theirs)
                scored.append((score, old.leaf, new.leaf, o, n))
    taken_olds, taken_news = set(), set()
    for *_, o, n in sorted(scored, reverse=True):
        if o not in taken_olds and n not in taken_news:
            taken_olds.add(o)
            taken_news.add(n)
            yield olds[o], news[n]


def _clues(family: Family, origins: frozenset[str]) -> Iterable[Hashable]:
    return *origins, *family.parameters, *family.unusual
