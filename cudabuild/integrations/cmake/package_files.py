"""The binaries that scikit-build-core copies into a wheel by itself, past CMake."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from cudabuild.integrations.cmake.installed_files import PREFIX, InstalledFile
from cudabuild.records.finished_files import is_compiled
from cudabuild.settings.loading import read_toml

_Table = dict[str, Any]
_PLATLIB = "/platlib/"  # where SKBUILD_PLATLIB_DIR ends, in an absolute destination


def copied_binaries(root: Path, installed: Sequence[InstalledFile]) -> Iterator[str]:
    """We cannot tell which of its overrides apply, so a file counts if any of them ships it."""
    document = read_toml(root / "pyproject.toml")
    base = document.get("tool", {}).get("scikit-build", {})
    if base or document.get("build-system", {}).get("build-backend") == "scikit_build_core.build":
        name = document.get("project", {}).get("name", "")
        overrides: list[_Table] = [
            each for each in base.get("overrides", ()) if "wheel" in each or "sdist" in each
        ]
        for override in [{}, *overrides]:
            wheel, sdist = (base.get(key, {}) | override.get(key, {}) for key in ("wheel", "sdist"))
            yield from map(str, _in_packages(root, name, wheel, sdist, installed))
            yield from map(str, _force_included(root, wheel, sdist))


def _in_packages(
    root: Path, name: str, wheel: _Table, sdist: _Table, installed: Sequence[InstalledFile]
) -> Iterator[Path]:
    excluded, taken = wheel.get("exclude", ()), _places_in_wheel(installed, wheel)
    for package, folder in _packages(root, name, wheel).items():
        for path in _binaries_in(root / folder):
            inner = path.relative_to(root / folder)
            if (
                _is_selected(root, Path(folder, inner), sdist)
                and not (_matches(excluded, inner) or _matches(excluded, package / inner))
                and str(package / inner) not in taken
            ):
                yield path


def _force_included(root: Path, wheel: _Table, sdist: _Table) -> Iterator[Path]:
    for source, destination in wheel.get("force-include", {}).items():
        origins = [Path(source)] + [
            Path(origin, os.path.relpath(source, place))
            for origin, place in sdist.get("force-include", {}).items()
            if Path(source).is_relative_to(place) and not (root / source).exists()
        ]
        for top in (root / origin.expanduser() for origin in origins):
            for path in _binaries_in(top):
                in_wheel = destination / path.relative_to(top)
                if path == top or not _matches(wheel.get("exclude", ()), in_wheel):
                    yield path


def _packages(root: Path, name: str, wheel: _Table) -> dict[str, str]:
    """Each one's place in the wheel, and in the project."""
    if (listed := wheel.get("packages")) is not None:
        return listed if isinstance(listed, dict) else {Path(path).name: path for path in listed}
    for parent in ("src", "python", "."):
        for package in (name.replace("-", "_").replace(".", dot) for dot in "_/"):
            if any((root / parent / package / f"__init__.{e}").is_file() for e in ("py", "pyi")):
                return {package: f"{parent}/{package}"}
    return {}


def _binaries_in(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Under each of its names, since the rules may ship only one. Links can loop."""
    if is_compiled(str(path)):
        yield path
    elif path.is_dir() and (real := path.resolve()) not in above:
        for child in sorted(path.glob("*")):
            yield from _binaries_in(child, (*above, real))


def _is_selected(root: Path, path: Path, sdist: _Table) -> bool:
    """The sdist's rules choose among a package's files for the wheel too."""
    included, excluded = (_matches(sdist.get(key, ()), path) for key in ("include", "exclude"))
    mode = sdist.get("inclusion-mode")
    if mode == "explicit":
        return bool(included and not excluded)
    return bool(included or not (excluded or (mode != "manual" and _is_ignored(root, path))))


def _is_ignored(root: Path, path: Path) -> bool:
    """By the nearest ignore file that speaks of it. The project need not be a repository."""
    for folder in path.parents:
        if any((root / each).is_symlink() for each in (folder, *folder.parents) if each.name):
            continue  # scikit-build-core reads no ignore file behind a link
        files = [root / folder / name for name in (".git/info/exclude", ".gitignore")]
        text = "\n".join(os.fsdecode(file.read_bytes()) for file in files if file.is_file())
        if (ignored := _matches(text.splitlines(), path.relative_to(folder))) is not None:
            return ignored
        if (root / folder / ".git").exists():
            break
    return False


def _places_in_wheel(installed: Sequence[InstalledFile], wheel: _Table) -> set[str]:
    """CMake's file wins there, as over a module left by a build in place."""
    prefix = _PLATLIB + wheel.get("install-dir", "")
    places = (os.path.normpath(file.destination.replace(PREFIX, prefix)) for file in installed)
    return {place.rpartition(_PLATLIB)[2] for place in places if _PLATLIB in place}


def _matches(patterns: Iterable[str], path: Path) -> bool | None:
    """None if no pattern speaks of the path, and False if the last one is negated."""
    from pathspec import GitIgnoreSpec  # few packages hold a binary, and the import is slow

    return GitIgnoreSpec.from_lines(patterns).check_file(path).include
