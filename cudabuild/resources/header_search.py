"""Find the new files that a compile would now read in place of, or beside, the ones that it did."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from cudabuild.resources.model import HeaderSearch


class HeaderFinder:
    """Looks into each folder once. Relative paths start at `root`."""

    def __init__(self, root: str | Path = "/") -> None:
        self._root = root
        self._entries = cache(self._list)

    def newcomers(self, search: HeaderSearch, read: Iterable[str], source: str | None) -> list[str]:
        """The files under a name that the compile may have asked for, and that it did not know."""
        known = set(map(os.path.normpath, read))
        # The header list does not say how an #include was spelled, so every ending counts.
        headers = (path.split("/") for path in known - {os.path.normpath(source or "")})
        endings = {"/".join(parts[i:]) for parts in headers for i in range(len(parts))}
        names = {ending for ending in endings if not ending.startswith(("/", "../"))}
        found = self.files(search.folders, names.union(search.names))
        return sorted(found - known - set(search.passed_over))

    def files(self, folders: Iterable[str], names: Iterable[str]) -> set[str]:
        by_first_part = defaultdict(list)
        for name in names:
            by_first_part[name.partition("/")[0]].append(name)
        candidates = (
            f"{folder}/{name}"
            for folder in folders
            for part in self._entries(folder).intersection(by_first_part)
            for name in by_first_part[part]
        )
        existing = (path for path in candidates if os.path.isfile(os.path.join(self._root, path)))
        return set(map(os.path.normpath, existing))

    def _list(self, folder: str) -> frozenset[str]:
        try:
            return frozenset((".", "..", *os.listdir(os.path.join(self._root, folder))))
        except (OSError, ValueError):  # a compiler passes over such a folder too
            return frozenset()
