"""Where a compile looked for headers, and for which. Its header list shows only what it opened."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from cudabuild._util.argv import values_of
from cudabuild.freshness.header_search import HeaderFinder
from cudabuild.freshness.tree import is_settled
from cudabuild.report.model import HeaderSearch
from cudabuild.toolchain.variables import HEADER_PATH_VARIABLES

_BUILT_IN_FOLDERS = ("/usr/local/include", "/usr/include")
_NAME = rb'[ \t]*[<"]([^\s<>"\\]+)[>"]'
# Libraries wrap the operator in macros such as _CCCL_HAS_INCLUDE.
_TESTED = re.compile(rb"_(?:has_include|HAS_INCLUDE)\w*[ \t]*\(" + _NAME)
_TESTS_A_MACRO = re.compile(rb"_(?:has_include|HAS_INCLUDE)\w*[ \t]*\([ \t]*(\w+)")
_UPWARDS = re.compile(rb'include[ \t]*[<"](\.\./[^\s<>"]+)')


class Lookups:
    """`read` is the header list. `named_dirs` and `words` are from the command, run in `cwd`."""

    def __init__(
        self, read: Sequence[str], named_dirs: Iterable[str], words: Sequence[str], cwd: str
    ) -> None:
        self._read = read
        for_forced_header = ["."] if values_of(words, "-include", "-imacros") else []
        named = (*named_dirs, *_from_variables(), *for_forced_header)
        self.named_dirs = [os.path.join(cwd, folder) for folder in named]
        texts = {path: Path(path).read_bytes() for path in read if os.path.isfile(path)}
        defines = [f"define {d.replace('=', ' ', 1)}" for d in values_of(words, "-D")]
        everything = [*texts.values(), *(os.fsencode(d.replace("\\", "")) for d in defines)]
        self._names = {path: _names_in(path, text, everything) for path, text in texts.items()}

    def includers(self) -> list[str]:
        """The few files that have `names`."""
        return [path for path, names in self._names.items() if names]

    def names(self, includers: Iterable[str]) -> list[str]:
        """What these files ask for that no ending of a path in the header list need spell."""
        return sorted({name for path in includers for name in self._names.get(path, ())})

    def tested_files(self) -> list[str]:
        """For a cache's key: those that may shape the compile just by being there."""
        finder = HeaderFinder()
        found = finder.files([*self.named_dirs, *_BUILT_IN_FOLDERS], self.names(self._read))
        for path in self.includers():
            found |= finder.files([os.path.dirname(path)], self._names[path])
        return sorted(found - set(map(finder.plain, self._read)))

    def search(self) -> HeaderSearch:
        folders = {*self.named_dirs, *map(os.path.dirname, self._read), *_BUILT_IN_FOLDERS}
        return HeaderSearch(folders=sorted(folders), names=self.names(self._read))


def with_passed_over(
    search: HeaderSearch, read: Iterable[str], source: str | None, root: str | None, started: float
) -> HeaderSearch:
    """A file that came during the compile may have come too late for it, so it stays new."""
    there = HeaderFinder(root).newcomers(search, read, source)
    settled = [path for path in there if is_settled(os.path.join(root or "/", path), started)]
    return replace(search, passed_over=settled)


def _names_in(path: str, text: bytes, everything: Sequence[bytes]) -> set[str]:
    if not any(sign in text for sign in (b"has_include", b"HAS_INCLUDE", b"../")):
        return set()  # as in most headers, and far quicker than the patterns
    names = set(_TESTED.findall(text))
    for macro in set(_TESTS_A_MACRO.findall(text)):
        definition = re.compile(rb"define[ \t]+" + macro + _NAME)
        names.update(name for other in everything for name in definition.findall(other))
    upwards = map(os.fsdecode, _UPWARDS.findall(text))
    searched = (n for n in upwards if not os.path.exists(os.path.join(os.path.dirname(path), n)))
    return {*map(os.fsdecode, names), *searched}


def _from_variables() -> list[str]:
    values = filter(None, map(os.environ.get, HEADER_PATH_VARIABLES))
    return [folder or "." for value in values for folder in value.split(os.pathsep)]
