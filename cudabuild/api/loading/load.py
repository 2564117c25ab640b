"""load and load_inline. They import the engine only if something must be built."""

import os
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from cudabuild._util.arguments import plain, plain_keywords
from cudabuild._util.errors import CudabuildError
from cudabuild.api.loading.cached_load import CachedLoad

Source = str | os.PathLike[str]


def load(name: str, sources: Source | Iterable[Source], **keywords: Any) -> ModuleType:
    """Build `.cu`, C++ and C files, and import them. Takes CudaExtension's keywords."""
    name, paths, keywords = plain(name, "name"), plain(sources, "sources"), plain_keywords(keywords)
    cached = CachedLoad("load", name, paths, keywords)
    if module := cached.load_if_current():
        return module
    from cudabuild.api.loading.builder import request_from
    from cudabuild.api.loading.loader import build_and_use, imported, with_sources

    return build_and_use(
        with_sources(request_from(name, keywords), paths), {}, imported, cached=cached
    )


def load_inline(source: str, *, name: str | None = None, **keywords: Any) -> ModuleType:
    """Build CUDA source that is held as a string, and import it."""
    if not isinstance(source, str):
        raise CudabuildError(
            f"the source is a {type(source).__name__}, not a string", "for files, use load"
        )
    name, keywords = plain(name, "name"), plain_keywords(keywords)
    cached = CachedLoad("load_inline", name, source, keywords)
    if module := cached.load_if_current():
        return module
    from cudabuild.api.loading.builder import Inline
    from cudabuild.api.loading.loader import build_and_use, imported, inline_request

    return build_and_use(
        inline_request(source, name, keywords), {".cu": Inline(source)}, imported, cached=cached
    )
