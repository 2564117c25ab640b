"""What a load is asked to build."""

from typing import Any, NamedTuple

from cudabuild._util.errors import CudabuildError
from cudabuild.engine.keywords import KEYWORDS, LISTS, translate
from cudabuild.settings.loading import suggest
from cudabuild.settings.model import Extension


class Request(NamedTuple):
    extension: Extension
    host_only_flags: list[str]
    objects: list[str]
    needs_cuda: bool = True
    is_program: bool = False
    is_drop_in: bool = False  # from cudabuild.torch


def request_from(name: str, keywords: dict[str, Any]) -> Request:
    """`keywords` are plain data."""
    if not isinstance(name, str) or not name.isidentifier() or not name.isascii():
        raise CudabuildError(f"{name!r} cannot name a module", "use letters, digits and _")
    given = {key: value for key, value in keywords.items() if value is not None}
    if unknown := sorted(given.keys() - set(KEYWORDS)):
        raise CudabuildError(f"there is no option {unknown[0]!r}", suggest(unknown[0], KEYWORDS))
    # One folder or name needs no list around it. One string of flags may hide several.
    for key in LISTS:
        if isinstance(given.get(key), str) and not key.endswith(("flags", "args")):
            given[key] = [given[key]]
    return Request(*translate(name, given))
