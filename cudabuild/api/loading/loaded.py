"""What this process has loaded. It can unload nothing, so a new library must fit beside it."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from cudabuild._util.errors import CudabuildError


class LoadableModule(NamedTuple):
    """A finished file in the cache, which never changes."""

    name: str
    file: str
    version: str  # the hash of what the linker wrote
    shares_types: bool  # it registers classes where other modules see them
    needs: dict[str, list[str]]  # the hashes of its shared libraries, by their names
    # By torch namespace, whether it owns it or only adds to it. None if it does not link torch.
    operators: dict[str, bool] | None


_opened: dict[str, LoadableModule] = {}  # by version


@contextlib.contextmanager
def opening(library: LoadableModule) -> Iterator[str]:
    """The path to open. Raises if that would run earlier code, or abort the process."""
    _require_same_shared_libraries(library)
    if library.version not in _opened and library.operators is not None:
        is_reload = bool(_other_versions(library.name, library.version))
        if library.operators or is_reload:
            from cudabuild.api.loading.torch_operators import require_unregistered

            require_unregistered(library.name, library.file, library.operators, is_reload=is_reload)
    yield _opened.get(library.version, library).file
    _opened.setdefault(library.version, library)


def has_shared_types_of(name: str, but: str) -> bool:
    """Whether a version of this module other than `but` has registered its classes."""
    return any(other.shares_types for other in _other_versions(name, but))


def _other_versions(name: str, version: str) -> list[LoadableModule]:
    return [o for o in list(_opened.values()) if o.name == name and o.version != version]


def _require_same_shared_libraries(library: LoadableModule) -> None:
    for other in list(_opened.values()):
        for name, hashes in library.needs.items():
            if set(hashes).isdisjoint(other.needs.get(name, hashes)):
                raise CudabuildError(
                    f"{library.name} needs {name}, but another version of it is loaded already",
                    "restart Python, give the library a new name, or link it statically",
                )
