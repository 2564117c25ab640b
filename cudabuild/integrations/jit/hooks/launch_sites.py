"""The code with which Python chooses a Triton kernel's constants.

Saved kernels hold the values that this code gave on a GPU, so they are outdated once it changes.
"""

from __future__ import annotations

import ast
from functools import cache
from typing import Any, NamedTuple

from . import sources, spool
from .slices import FUNCTIONS, Slice, shape

_NOT_CONSTANTS = ("grid", "stream")


class Fingerprint(NamedTuple):
    full: str
    of_names: str  # of what plain names lead to, which is all that an older saved file has
    files: set[str]


def name_at(path: str, line: int) -> str:
    """What the launch at that line calls its kernel, as `ops.scale` in `ops.scale[grid](x)`.

    Empty where it goes through an alias or a partial.
    """
    calls = (c for c in _launches(path) if c.lineno <= line <= (c.end_lineno or 0))
    return next((_kernel_of(call) for call in calls), "")


def fingerprint(path: str, name: str, function: Any) -> Fingerprint:
    """Of each launch of `name` in that file, and all that its constants depend on."""
    constant_at = {p.num for p in function.params if p.is_constexpr}
    at_run_time = {p.name for p in function.params if not p.is_constexpr}.union(_NOT_CONSTANTS)
    found, launches = Slice(), []
    for call in (call for call in _launches(path) if _kernel_of(call) == name):
        # After *args, no position is known.
        star = next((n for n, a in enumerate(call.args) if isinstance(a, ast.Starred)), 1 << 30)
        given: list[ast.AST] = [a for n, a in enumerate(call.args) if n in constant_at or n >= star]
        given += (keyword for keyword in call.keywords if keyword.arg not in at_run_time)
        launches.append(shape(given))
        for node in given:
            found.add(node, path)
    # Heuristics and pruning rules choose constants too. Configurations are read anew each time.
    own = function.fn.__code__.co_filename
    definitions = (n for n in ast.walk(sources.tree_of(own)) if isinstance(n, FUNCTIONS))
    decorators = (d for n in definitions if n.name == function.__name__ for d in n.decorator_list)
    calls = [decorator for decorator in decorators if isinstance(decorator, ast.Call)]
    for call in calls:
        if ast.unparse(call.func).endswith("heuristics"):
            found.add(call, own)
        for keyword in (k for k in call.keywords if k.arg == "prune_configs_by"):
            found.add(keyword, own)
    of_names = _digest(sorted({*launches, *(shape(node) for node, _ in found.nodes)}))
    for keyword in (k for c in calls if ast.unparse(c.func).endswith("jit") for k in c.keywords):
        found.add(keyword, own)
    if not launches:
        found.add_file(path)
    found.widen()
    return Fingerprint(_digest([*launches, *found.in_order()]), of_names, {path, *found.files})


def _digest(lines: list[str]) -> str:
    return spool.digest("\n".join(lines).encode())


@cache
def _launches(path: str) -> list[ast.Call]:
    calls = (node for node in ast.walk(sources.tree_of(path)) if isinstance(node, ast.Call))
    return [
        call
        for call in calls
        if isinstance(call.func, ast.Subscript)
        or getattr(call.func, "attr", "") in ("warmup", "run")
    ]


def _kernel_of(call: ast.Call) -> str:
    return ast.unparse(call.func.value)  # type: ignore[attr-defined]
