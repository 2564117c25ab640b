"""Find the files whose coming or going would change what a compile reads."""

import os
from collections import defaultdict
from collections.abc import Container, Iterable
from functools import cache
from pathlib import Path

from cudabuild._util.paths import absolute
from cudabuild.model.report import HeaderSearch


class HeaderFinder:
    """Looks into each folder once. With a `root`, paths are relative to it."""

    def __init__(self, root: str | Path | None = None) -> None:
        self._root = root or "/"
        self._is_relative = root is not None
        self._entries = cache(self._list)
        self._plain_folder = cache(self._without_dots)

    def newcomers(self, search: HeaderSearch, read: Iterable[str], source: str | None) -> list[str]:
        """The files under a name that the compile may have asked for, and that it did not know."""
        known = set(map(self.plain, read))
        # The header list does not say how an #include was spelled, so every ending counts.
        headers = (path.split("/") for path in known - {source and self.plain(source)})
        endings = {"/".join(parts[i:]) for parts in headers for i in range(len(parts))}
        names = {ending for ending in endings if not ending.startswith(("/", "../"))}
        known.update(search.passed_over)
        return sorted(self.files(search.folders, names.union(search.names), but=known))

    def vanished(self, search: HeaderSearch) -> list[str]:
        """The files that may have shaped the compile just by being there."""
        return [p for p in search.passed_over if search.tests_for(p) and not self._is_file(p)]

    def files(
        self, folders: Iterable[str], names: Iterable[str], but: Container[str] = ()
    ) -> set[str]:
        by_first_part = defaultdict(list)
        for name in names:
            by_first_part[name.partition("/")[0]].append(name)
        candidates = (
            f"{folder}/{name}"
            for folder in folders
            for part in self._entries(folder).intersection(by_first_part)
            for name in by_first_part[part]
        )
        spelled = {path: self.plain(path) for path in (*candidates, *by_first_part.get("", ()))}
        return {p for path, p in spelled.items() if p not in but and self._is_file(path)}

    def plain(self, path: str) -> str:
        folder, slash, name = path.rpartition("/")
        return os.path.normpath(self._plain_folder(folder + slash) + name)

    def _without_dots(self, folder: str) -> str:
        whole = absolute(folder, self._root)
        return os.path.join(os.path.relpath(whole, self._root) if self._is_relative else whole, "")

    def _is_file(self, path: str) -> bool:
        return os.path.isfile(os.path.join(self._root, path))

    def _list(self, folder: str) -> frozenset[str]:
        try:
            return frozenset((".", "..", *os.listdir(os.path.join(self._root, folder))))
        except (OSError, ValueError):  # a compiler passes over such a folder too
            return frozenset()
