"""Which family of kernels went on under another name."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from typing import NamedTuple

from cudabuild.gate import likeness
from cudabuild.gate.items import Item

_RELATED = 0.5  # of their words, more than this share


class Family(NamedTuple):
    """The instances of one template that have no partner yet."""

    leaf: str
    is_function: bool
    sources: frozenset[str]
    parameters: frozenset[tuple[str, ...]]
    figures: frozenset[Hashable]
    unusual: frozenset[Hashable]  # those of its figures that a plain kernel does not have
    numbers: list[int]


def family_of(items: Sequence[Item], numbers: list[int]) -> Family:
    members = [items[number] for number in numbers]
    return Family(
        *members[0].family,
        sources=frozenset(item.place.source for item in members if item.place.has_source),
        parameters=frozenset(item.name.parameters for item in members) - {()},
        figures=frozenset(item.figures for item in members),
        unusual=frozenset(item.figures for item in members if any(item.outline)),
        numbers=numbers,
    )


def likeliest_renames(
    olds: Sequence[Family], news: Sequence[Family], moves: Set[tuple[str, str]], *, is_guess: bool
) -> Iterator[tuple[Family, Family]]:
    """By the words of their names or, as a guess, by a shared file, parameter list or figures.

    `moves` has the old and new source of each kernel that was paired.
    """

    def clues_of(family: Family, sources: frozenset[str]) -> Iterable[Hashable]:
        guesses = (*sources, *family.parameters, *family.unusual)
        return guesses if is_guess else likeness.words_of(family.leaf)

    origins = defaultdict(set)
    for old_source, new_source in moves:
        origins[new_source].add(old_source)
    holders = defaultdict(list)
    for o, old in enumerate(olds):
        for clue in clues_of(old, old.sources):
            holders[clue].append(o)
    scored = []
    for n, new in enumerate(news):
        sources = new.sources.union(*(origins[source] for source in new.sources))
        for o in {o for clue in clues_of(new, sources) for o in holders[clue]}:
            old, words = olds[o], likeness.shared_words(olds[o].leaf, new.leaf)
            if old.is_function == new.is_function and (is_guess or words > _RELATED):
                shared = (old.parameters & new.parameters, old.figures & new.figures)
                evidence = *map(bool, shared), bool(old.sources & sources)
                length = -abs(len(old.leaf) - len(new.leaf))
                score = (*evidence, words) if is_guess else (words, length, *evidence)
                scored.append((score, old.leaf, new.leaf, o, n))
    taken_olds, taken_news = set(), set()
    for *_, o, n in sorted(scored, reverse=True):
        if o not in taken_olds and n not in taken_news:
            taken_olds.add(o)
            taken_news.add(n)
            yield olds[o], news[n]
