"""What each row is held against, and what became of each entry of the baseline."""

from typing import NamedTuple

from cudabuild.gate.baseline import Entry
from cudabuild.gate.items import Item
from cudabuild.gate.pairing import Kinship
from cudabuild.gate.places import Place
from cudabuild.model.report import Function


class Old(NamedTuple):
    """An entry of the baseline. One without a name stands for a source that had no kernel."""

    place: Place  # with the toolkit and the module's name of this build
    entry: Entry
    toolkit: str  # of its section
    arch: str

    @property
    def item(self) -> Item:
        return Item(self.place, self.entry)


class Match(NamedTuple):
    row: Function
    now: Item
    before: Old | None = None
    kinship: Kinship | None = None
    is_changed: bool | None = None  # where `before` is made up, and so cannot tell


class Account(NamedTuple):
    """Of one arch, for nvcc's code or for one JIT compiler's."""

    arch: str
    built: set[Place]
    expected: list[Old]  # with those that other archs lend
    matches: list[Match]
    answered: list[Old]  # a row has taken their place, on this arch or with another suffix
    gone: list[Old]
    missing: list[Old]
