"""Where a compile looked for headers, and for which. Its header list shows only what it opened."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from cudabuild._util.argv import values_of
from cudabuild._util.paths import split_installed
from cudabuild.freshness import unlisted
from cudabuild.freshness.header_search import HeaderFinder
from cudabuild.freshness.tree import is_settled
from cudabuild.model.report import HeaderSearch
from cudabuild.toolchain.variables import HEADER_PATH_VARIABLES

_BUILT_IN_FOLDERS = ("/usr/local/include", "/usr/include")
_NAME = rb'[ \t]*[<"]([^\s<>"\\]+)[>"]'
# Libraries wrap the operator in macros such as _CCCL_HAS_INCLUDE.
_TESTED = re.compile(rb"_(?:has_include|HAS_INCLUDE)\w*[ \t]*\(" + _NAME)
_TESTS_A_MACRO = re.compile(rb"_(?:has_include|HAS_INCLUDE)\w*[ \t]*\([ \t]*(\w+)")
_OPERATOR = rb"\w*_(?:has_include|HAS_INCLUDE)\w*"
_COMMENT = re.compile(rb"//[^\n]*|/\*.*?\*/", re.DOTALL)
# The uses of the operator that hide no name: a plain one, a test for it, and another name for it.
_PLAIN_USE = re.compile(
    rb"%s[ \t]*\(%s|(?:defined[ \t(]*|ifn?def[ \t]+|undef[ \t]+)%s|define[ \t]+%s\([^\n]*"
    % (_OPERATOR, _NAME, _OPERATOR, _OPERATOR)
)
_UPWARDS = re.compile(rb'include[ \t]*[<"](\.\./[^\s<>"]+)')


class Lookups:
    """`read` is the header list. `named_dirs` and `words` are from the command, run in `cwd`."""

    def __init__(
        self, read: Sequence[str], named_dirs: Iterable[str], words: Sequence[str], cwd: str
    ) -> None:
        self._read = read
        self._forced = values_of(words, "-include", "-imacros")
        named = (*named_dirs, *_from_variables(), *(["."] if self._forced else []))
        self.named_dirs = [os.path.join(cwd, folder) for folder in named]
        texts = {path: Path(path).read_bytes() for path in read if os.path.isfile(path)}
        defines = [f"define {d.replace('=', ' ', 1)}" for d in values_of(words, "-D")]
        everything = [*texts.values(), *(os.fsencode(d.replace("\\", "")) for d in defines)]
        self._names = {path: _names_in(path, text, everything) for path, text in texts.items()}
        self._texts, self._defines = texts, everything[len(texts) :]
        self._precompiled = unlisted.precompiled_names(b"".join(everything[:1]), self._forced)

    @cached_property
    def unlisted(self) -> list[str]:
        """The files that count as read, although the header list does not have them."""
        folders = [*self.named_dirs, *_BUILT_IN_FOLDERS]
        beside = os.path.dirname(next(iter(self._read), ""))
        return [
            *unlisted.second_names(self._texts, folders),
            *unlisted.precompiled_headers(self._precompiled, beside, folders),
        ]

    def links(self) -> dict[str, str]:
        """Where those files and the named folders lead. The header list may show only that."""
        real = {path: os.path.realpath(path) for path in (*self.named_dirs, *self.unlisted)}
        return {path: to for path, to in real.items() if not split_installed(to)}

    @cached_property
    def hides_names(self) -> bool:
        """Whether a macro makes a name for __has_include, which only the preprocessor can tell."""
        texts = (
            text
            for text in (*self._texts.values(), *self._defines)
            if b"has_include" in text or b"_HAS_INCLUDE" in text
        )
        return any(map(_hides_a_name, texts))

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
        return sorted(found.union(self.unlisted) - set(map(finder.plain, self._read)))

    def search(self) -> HeaderSearch:
        folders = {*self.named_dirs, *map(os.path.dirname, self._read), *_BUILT_IN_FOLDERS}
        return HeaderSearch(
            folders=sorted(folders), names=[*self.names(self._read), *self._precompiled]
        )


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


def _hides_a_name(text: bytes) -> bool:
    code = _COMMENT.sub(b" ", text).replace(b"\\\n", b" ")
    lines = (
        line for line in code.split(b"\n") if b"has_include" in line or b"_HAS_INCLUDE" in line
    )
    rest = b"\n".join(_PLAIN_USE.sub(b"", line) for line in lines)
    return bool(re.search(rb"\b__has_include|_HAS_INCLUDE\w*[ \t]*\(", rest))


def _from_variables() -> list[str]:
    values = filter(None, map(os.environ.get, HEADER_PATH_VARIABLES))
    return [folder or "." for value in values for folder in value.split(os.pathsep)]
