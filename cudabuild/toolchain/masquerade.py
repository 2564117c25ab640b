"""Caches that pose as a compiler."""

import os

from cudabuild._util.process import which


def behind_cache(name: str) -> str:
    """The compiler that a link to ccache or sccache stands for, as in /usr/lib/ccache."""
    if not cache_of(name):
        return name
    on_path = (which(os.path.join(f, os.path.basename(name))) for f in os.get_exec_path())
    return next((path for path in on_path if path and not cache_of(path)), name)


def cache_of(name: str) -> str | None:
    """The compiler cache that this program really is, if any."""
    names = map(os.path.basename, (name, os.path.realpath(which(name) or name)))
    return next((cache for cache in names if cache in ("ccache", "sccache")), None)
