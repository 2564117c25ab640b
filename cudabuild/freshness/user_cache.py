"""The bounded part of the user's cache: loaded modules, stages of wrapped builds, and git refs."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from cudabuild._util import files
from cudabuild._util.paths import user_cache

if TYPE_CHECKING:
    from filelock import BaseFileLock

Kind = Literal["modules", "stages", "refs"]
_SIZE = "size"  # a file whose time is that of the entry's last use


class Entry(NamedTuple):
    folder: Path
    bytes: int
    used: float


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Nobody else builds in the folder or removes it meanwhile. A killed holder lets go."""
    with holding_lock(folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _SIZE).touch()
        yield


def note_growth(folder: Path, limit_mb: int) -> None:
    """While holding it. The entries that were used longest ago make room."""
    files.save(folder / _SIZE, size_of(folder))
    every = sorted((e for kind in get_args(Kind) for e in entries(kind)), key=lambda e: e.used)
    excess = sum(entry.bytes for entry in every) - limit_mb * 10**6
    for entry in every:
        if excess > 0 and entry.folder != folder and remove(entry.folder):
            excess -= entry.bytes


def entries(kind: Kind) -> list[Entry]:
    found = []
    for mark in (user_cache() / kind).glob(f"*/{_SIZE}"):
        with contextlib.suppress(FileNotFoundError):
            size = files.load_cached(mark, int) or size_of(mark.parent)
            found.append(Entry(mark.parent, size, mark.stat().st_mtime))
    return found


def remove(folder: Path) -> bool:
    """Unless it is in use."""
    from filelock import Timeout

    with contextlib.suppress(Timeout), holding_lock(folder).acquire(blocking=False):
        shutil.rmtree(folder, ignore_errors=True)
        return True
    return False


def size_of(folder: Path) -> int:
    sizes = {}
    for top, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                stat = os.lstat(os.path.join(top, name))
                sizes[stat.st_ino] = stat.st_size
    return sum(sizes.values())


def holding_lock(folder: Path) -> "BaseFileLock":
    """Outside the folder, so that it outlives a removal."""
    from filelock import FileLock

    (locks := folder.with_name("locks")).mkdir(parents=True, exist_ok=True)
    return FileLock(locks / files.digest(folder.name))
