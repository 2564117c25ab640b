"""The build scripts after whose change a report no longer describes the project."""

import os
from collections.abc import Iterable
from pathlib import Path

from cudabuild._util import files
from cudabuild._util.paths import is_within, split_installed
from cudabuild.settings.config import Config

_MAKEFILES = ("[Mm]akefile", "GNUmakefile", "*.mk")
# Their tools compile again when a command changes.
_TRACKED = ("CMakeLists.txt", "meson.build", "meson.options", "meson_options.txt", "setup.py")


def hash_scripts(paths: Iterable[str | Path], config: Config) -> dict[str, str]:
    inside = (
        p
        for p in map(os.path.realpath, paths)
        if is_within(p, config.root) and not split_installed(p)
    )
    digests = {
        os.path.relpath(path, config.root): files.file_digest(path) for path in sorted(inside)
    }
    return {path: digest for path, digest in digests.items() if digest}


def calling_makefiles(cwd: Path, config: Config) -> dict[str, str]:
    """Make keeps an object when its flags change, so each object remembers these for itself."""
    if "MAKELEVEL" not in os.environ or (cwd / "CMakeFiles").is_dir():
        return {}
    return hash_scripts((path for pattern in _MAKEFILES for path in cwd.glob(pattern)), config)


def scripts_above(sources: Iterable[str], config: Config) -> dict[str, str]:
    folders = {folder for source in sources for folder in Path(source).parents}
    return hash_scripts((config.root / f / name for f in folders for name in _TRACKED), config)
