"""How close the names of two kernels are."""

import math
import re
from collections import Counter, defaultdict
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from cudabuild.measure.names import ANONYMOUS, without_parameters

_TOKEN = re.compile(r"(?:(?:unsigned|signed|long) )*[\w.=-]+(?:::)?")
_NUMBER = re.compile(r"(?:\w+=)?-?(\d{1,18})[\w.-]*")
_FLAG = re.compile(r"(?:\w+=)?(?:true|false)", re.IGNORECASE)
_TRITON_OPTIONS = ("num_warps=", "num_stages=", "num_ctas=", "maxnreg=")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_FILLER = frozenset(("kernel", "cuda", "gpu", "impl"))
_DOUBLE = re.compile(r"double[234]?(?:_\d+a)?|.*(?:fp?|float)64|complex128|\w*DoubleComplex")
_NARROW = re.compile(
    r"(?i)float[234]?|(?:__(?:nv_)?)?(?:half|bfloat16)\w*|b?(?:fp?|float)(?:16|32)"
)
_LONGEST_NEW_PARAMETER = 8  # in tokens
_FEW = 48


class Name(NamedTuple):
    """In tokens. The arguments are a template's, or the constants and types of a JIT variant."""

    scope: tuple[str, ...]
    leaf: str
    arguments: tuple[str, ...]
    parameters: tuple[str, ...]

    @property
    def doubles(self) -> int:
        """How often its signature names double precision."""
        return _mentions(self, _DOUBLE)

    @property
    def names_a_narrower_float(self) -> bool:
        return bool(_mentions(self, _NARROW))


class Distance(NamedTuple):
    """Types say most about which instance a kernel is, and tile sizes change most often."""

    types: int
    flags: int
    numbers: int
    rest: int


Features = tuple[frozenset[object], ...]  # a set for each field of Distance


class Cut(NamedTuple):
    """The tokens of a template parameter that only one side has."""

    length: int = -1  # of the arguments that have it
    start: int = 0
    end: int = 0

    def of(self, name: Name) -> Name:
        if len(name.arguments) != self.length:
            return name
        return name._replace(arguments=name.arguments[: self.start] + name.arguments[self.end :])


def template_of(name: str) -> str:
    """The name without parameters and template arguments."""
    head, bracket, rest = without_parameters(name.replace(f"{ANONYMOUS}::", "")).partition("<")
    return head + rest.rpartition(">")[2] if bracket else head


@cache
def leaf_of(name: str) -> str:
    """The template's name without its namespaces."""
    return template_of(name).rpartition("::")[2]


@cache
def parsed(name: str, jit_variant: str = "") -> Name:
    plain = without_parameters(name)
    *scope, leaf = template_of(name).split("::")
    arguments = _TOKEN.findall(f"{plain.partition('<')[2].rpartition('>')[0]} {jit_variant}")
    return Name(tuple(scope), leaf, tuple(arguments), tuple(_TOKEN.findall(name[len(plain) :])))


@cache
def features_of(name: Name) -> Features:
    """A token counts by itself and by where it stands, so that a shifted one is half as far."""
    levels: list[list[str]] = [[name.leaf], [], [], list(name.parameters)]
    for token in name.arguments:
        levels[_level_of(token)].append(token)
    types, flags, numbers, rest = levels
    # Nested types shift each other's positions, so a type stands by its neighbour.
    return (
        _counted([*name.scope, *types, *map(" ".join, pairwise(types))]),
        frozenset((*flags, *enumerate(flags))),
        frozenset((*numbers, *enumerate(numbers))),
        _counted([*rest, *map(" ".join, pairwise(rest))]),
    )


def distance(one: Name, other: Name) -> Distance:
    return _between(features_of(one), features_of(other))


@cache
def numbers_of(name: Name) -> list[int]:
    return [int(found[1]) for found in map(_NUMBER.fullmatch, name.arguments) if found]


def gap(one: list[int], other: list[int]) -> float:
    """By how many doublings the numbers of two instances differ."""
    return sum(abs(math.log2((a or 1) / (b or 1))) for a, b in zip(one, other, strict=False))


@cache
def words_of(leaf: str) -> frozenset[str]:
    return frozenset(word.lower() for word in _WORD.findall(leaf)) - _FILLER


def shared_words(one: str, other: str) -> float:
    """A fraction, and 1 where a name only gained words, as `scale_kernel_v2` did from `scale`."""
    ours, theirs = words_of(one), words_of(other)
    if not ours or not theirs:
        return 0
    return 1 if ours <= theirs or theirs <= ours else len(ours & theirs) / len(ours | theirs)


@cache
def likeliest_cuts(old: frozenset[Name], new: frozenset[Name]) -> list[Cut]:
    """Those that explain most instances, the last parameter first, since it is the usual one."""
    sides = [{name.arguments for name in side} for side in (old, new)]
    explained: dict[Cut, set[tuple[str, ...]]] = defaultdict(set)
    for longer, shorter in (sides, sides[::-1]):
        lengths = set(map(len, shorter)) - {0}
        for tokens in longer - shorter:
            extras = (len(tokens) - length for length in lengths)
            for extra in (n for n in extras if 0 < n <= _LONGEST_NEW_PARAMETER):
                for start in range(len(tokens) - extra + 1):
                    if (rest := tokens[:start] + tokens[start + extra :]) in shorter:
                        explained[Cut(len(tokens), start, start + extra)].add(rest)
    most = max(map(len, explained.values()), default=0)
    cuts = [cut for cut, instances in explained.items() if len(instances) == most]
    return sorted(cuts, key=lambda cut: (cut.start, cut), reverse=True) or [Cut()]


class NameIndex:
    """Finds the names that are closest to another, among thousands of instances."""

    def __init__(self, names: frozenset[Name]) -> None:
        self._names = names
        self._holders: list[dict[object, set[Name]]] = [defaultdict(set) for _ in Distance._fields]
        for name in names:
            for holders, features in zip(self._holders, features_of(name), strict=True):
                for feature in features:
                    holders[feature].add(name)
        self._ranked = cache(self._rank)
        self.near = cache(self._near)

    def _near(self, name: Name) -> list[tuple[Distance, Name]]:
        """Names that share the same features with ours get the very same list, closest first."""
        features = features_of(name)
        known = tuple(
            frozenset(filter(holders.__contains__, each))
            for each, holders in zip(features, self._holders, strict=True)
        )
        return self._ranked(known, _between(features, known))

    def _rank(self, known: Features, offset: Distance) -> list[tuple[Distance, Name]]:
        names = self._names
        for features, holders in zip(known, self._holders, strict=True):
            rarest_first = ((len(holders[each]), str(each), each) for each in features)
            for *_, feature in sorted(rarest_first) if len(names) > _FEW else ():
                if len(names) > _FEW:
                    names = names & holders[feature] or names
        return sorted(
            (Distance(*map(int.__add__, _between(known, features_of(name)), offset)), name)
            for name in names
        )


index_of = cache(NameIndex)  # each arch has much the same names


@cache
def _mentions(name: Name, kind: re.Pattern[str]) -> int:
    """An `extern "C"` kernel shows no signature, but may be named like `axpy_f64`."""
    signature = (*name.arguments, *name.parameters) or name.leaf.split("_")[1:]
    return sum(bool(kind.fullmatch(token)) for token in signature)


def _counted(tokens: list[str]) -> frozenset[object]:
    counts = Counter(tokens)
    repeats = ((token, n) for token, count in counts.items() for n in range(1, count))
    return frozenset((*counts, *repeats))


@cache
def _level_of(token: str) -> int:
    if token.startswith(_TRITON_OPTIONS) or token.endswith("::"):
        return 3
    return 2 if _NUMBER.fullmatch(token) else 1 if _FLAG.fullmatch(token) else 0


def _between(one: Features, other: Features) -> Distance:
    return Distance(*(len(a ^ b) for a, b in zip(one, other, strict=True)))
