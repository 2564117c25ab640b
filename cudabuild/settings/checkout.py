"""Tell a maintainer's wheel that is built through an sdist from a stranger's install of one."""

import contextlib
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from cudabuild._util.files import file_digest

_BUILD_FILES = ("pyproject.toml", "setup.py")


def is_unpacked_sdist(root: Path) -> bool:
    return (root / "PKG-INFO").is_file()


def checkout_behind(root: Path) -> str | None:
    """The project that `python -m build` or `uv build` has just made this unpacked sdist from."""
    if not is_unpacked_sdist(root):
        return None
    import psutil

    # A front end tells its backend nothing of this.
    for parent in psutil.Process().parents():
        with contextlib.suppress(psutil.Error):
            if _builds_distributions(words := parent.cmdline()):
                folders = (Path(parent.cwd(), w.rpartition("=")[2]) for w in (*words[1:], "."))
                twins = (folder for folder in folders if _is_origin(folder, root))
                return next((str(folder.resolve()) for folder in twins), None)
    return None


def _builds_distributions(words: Sequence[str]) -> bool:
    programs = {os.path.basename(word) for word in words[:2]}
    as_module = "-mbuild" in words or ("-m", "build") in itertools.pairwise(words)
    return as_module or "pyproject-build" in programs or ("uv" in programs and "build" in words)


def _is_origin(folder: Path, root: Path) -> bool:
    digests = [[file_digest(side / name) for name in _BUILD_FILES] for side in (folder, root)]
    return digests[0] == digests[1] and any(digests[0]) and not is_unpacked_sdist(folder)
