"""Compile a saved CuPy kernel again."""

from __future__ import annotations

import os
from types import ModuleType
from typing import Any

from . import cupy as hook
from . import sources, spool
from .replay import Outdated


def compile_again(
    module: ModuleType, saved: dict[str, Any], launches: list[dict[str, Any]], capability: int
) -> None:
    from cupy._core import core
    from cupy.cuda import compiler

    # These two ask for the current GPU, the second only to key its cache.
    compiler._get_arch = lambda: str(capability)
    flag_for = compiler._get_arch_for_options_for_nvrtc
    compiler._get_arch_for_options_for_nvrtc = getattr(flag_for, "__wrapped__", flag_for)
    for arguments in (launch["arguments"] for launch in launches):
        kernel = None if "inputs" in arguments else _held(module, saved, arguments)
        today = _todays(kernel, arguments)
        hook.replaying.set(hook.Owner(vars(module), saved["name"], kernel))
        core.compile_with_cache(
            today["code"],
            tuple(option.replace("<root>", sources.root()) for option in today["options"]),
            arch=str(capability),
            backend=today["backend"],
            name_expressions=tuple(today["name_expressions"] or ()) or None,
            jitify=arguments["jitify"],
            # A raw kernel gets no headers, and the saved text of any other has them already.
            prepend_cupy_headers=False,
            translate_cucomplex=bool(today.get("translate_cucomplex")),
            enable_cooperative_groups=bool(today.get("enable_cooperative_groups")),
        )


def _held(module: ModuleType, saved: dict[str, Any], arguments: dict[str, Any]) -> Any:
    kernel = dict(hook.kernels_in(vars(module))).get(saved["name"])
    if kernel is None or hasattr(kernel, "code") == ("code" in arguments):
        raise Outdated("the file has no such CuPy kernel")
    if "code" in arguments and hook.interface_of(kernel) != saved["parameters"]:
        raise Outdated("its signature or options are others")
    return kernel


def _todays(kernel: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    if hasattr(kernel, "code"):
        fields: tuple[str, ...] = ("code", "options", "backend", "name_expressions")
        fields += ("translate_cucomplex", "enable_cooperative_groups")
        return {field: getattr(kernel, field, None) for field in fields}
    for source, digest in arguments.get("inputs", {}).items():
        path = os.path.join(sources.root(), source)
        if not os.path.isfile(path) or spool.digest(sources.content_of(path)) != digest:
            raise Outdated(f"{source} was edited, and no global of its module holds the kernel")
    code = arguments["code"]
    for piece in hook.PIECES if kernel is not None else ():
        before, now = arguments["pieces"].get(piece, ""), getattr(kernel, piece, "")
        if before != now and (not before or code.count(before) != 1):
            raise Outdated(f"its {piece} cannot be replaced in the code that CuPy generated")
        code = code.replace(before, now)
    return {**arguments, "code": code}
