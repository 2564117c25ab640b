"""Which commit a branch is compared with, and where the project was in it."""

import os
from pathlib import Path

from msgspec import Struct

from cudabuild._util import files, git
from cudabuild._util.errors import CudabuildError

BUILD_FILES = ("pyproject.toml", "setup.py", "CMakeLists.txt")


class _PushEvent(Struct):
    before: str = ""


def tip_before_the_push(top: Path) -> str | None:
    """As GitHub or GitLab tell it. After a force push, the commit that both tips come from."""
    tip = os.environ.get("CI_COMMIT_BEFORE_SHA", "")
    if os.environ.get("GITHUB_EVENT_NAME") == "push" and (
        path := os.environ.get("GITHUB_EVENT_PATH")
    ):
        if not (event := files.load_cached(Path(path), _PushEvent)):
            raise CudabuildError(
                f"this is a push, and its event {path} cannot be read",
                "mount that file, or name the old tip: --against ${{ github.event.before }}",
            )
        tip = event.before
    if not tip.strip("0"):  # a new branch, or no push
        return None
    if not git.names_a_commit(top, tip):
        raise CudabuildError(
            f"this push replaced the commit {tip[:12]}, which is not in this clone",
            f"fetch it first: git fetch origin {tip}",
        )
    base = git.merge_base(top, tip)
    return base if base != git.head(top) else None


def folder_in(commit: str, top: Path, root: Path) -> Path | None:
    """Relative to `top`. None for a package that is new."""
    here = root.relative_to(top)
    own = [name for name in BUILD_FILES if (root / name).exists()]
    paths = list(map(Path, git.files_in(top, commit)))
    if not own or any(path.parent == here and path.name in BUILD_FILES for path in paths):
        return here if any(path.is_relative_to(here) for path in paths) or not here.parts else None

    deleted = [path for path in paths if path.name not in BUILD_FILES and not (top / path).exists()]

    def moved_files(folder: Path) -> int:
        inside = (path.relative_to(folder) for path in deleted if path.is_relative_to(folder))
        return sum((root / path).exists() for path in inside)

    packages = sorted({path.parent for path in paths if path.name in own})
    if (best := max(packages, key=moved_files, default=None)) and moved_files(best):
        return best
    has_kernels = any(path.is_relative_to(here) and path.suffix == ".cu" for path in paths)
    return here if has_kernels else None
