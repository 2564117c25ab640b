"""The options of a Triton compile. Each release adds some, so the compiler is asked for them."""

from __future__ import annotations

import dataclasses
from functools import cache
from typing import Any

from . import values

_FIRST_IN_A_VARIANT = ("num_warps", "num_stages", "num_ctas", "maxnreg")
# The libraries are saved apart, since one of them is a path into Triton's own folder.
_NO_CHOICE = ("arch", "extern_libs")
# Triton 3.9 declares it false, and makes it true unless a variable says otherwise.
_FUSED = {"enable_fp_fusion": True}
_GENERATIONS = (75, 80, 90, 100, 120)


@cache
def usual() -> dict[str, Any]:
    """By name. A variable can change some defaults, and then the replay must get them too."""
    fields = dataclasses.fields(_for_arch(_GENERATIONS[0]))
    defaults = {field.name: field.default for field in fields if field.name not in _NO_CHOICE}
    return {**defaults, **_FUSED, "num_warps": None, "ptx_options": None}


def changed(given: dict[str, Any], defaults: dict[str, Any] | None = None) -> dict[str, Any]:
    defaults = defaults or usual()
    names = dict.fromkeys([*_FIRST_IN_A_VARIANT, *sorted(defaults)])
    options = {name: _plain(given.get(name)) for name in names}
    return {n: value for n, value in options.items() if value not in (None, _plain(defaults[n]))}


def of_a_compile(metadata: dict[str, Any]) -> dict[str, Any]:
    """Without those that follow from the arch."""
    own = vars(_for_arch(int(metadata["target"].arch)))
    by_arch = {
        name: own[name]
        for name in usual()
        if any(getattr(_for_arch(arch), name) != own[name] for arch in _GENERATIONS)
    }
    return changed(metadata, {**usual(), **by_arch})


def variables_of(metadata: dict[str, Any]) -> dict[str, str]:
    """Those that Triton says change its code. A path would not hold on another machine."""
    named = {name: str(value) for name, value in sorted(metadata.items()) if name.isupper()}
    return {name: value for name, value in named.items() if "/" not in value}


def _plain(value: Any) -> Any:
    """A tuple comes back from Triton's cache as a list."""
    return (
        [_plain(item) for item in value]
        if isinstance(value, (list, tuple))
        else values.encoded(value)
    )


@cache
def _for_arch(capability: int) -> Any:
    from triton.backends.compiler import GPUTarget
    from triton.compiler import make_backend

    return make_backend(GPUTarget("cuda", capability, 32)).parse_options({**_FUSED})
