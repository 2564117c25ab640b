"""The text with which Python code chooses a Triton kernel's constants.

Saved kernels hold the values that this text gave on a GPU, so they are outdated once it changes.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from . import sources

_NOT_CONSTANTS = ("grid", "stream")


class Site(NamedTuple):
    first_line: int
    last_line: int
    text: str  # such as `scale(BLOCK=block, num_warps=8); block = 1024`


def sites_in(path: str, function: Any) -> Iterator[Site]:
    """Each call in that file that may launch this JITFunction."""
    constant_at = {p.num: p.name for p in function.params if p.is_constexpr}
    at_run_time = {p.name for p in function.params if not p.is_constexpr}.union(_NOT_CONSTANTS)
    for call, kernel, scope in _launches(path):
        given = [
            ast.keyword(constant_at[n], v) for n, v in enumerate(call.args) if n in constant_at
        ]
        given += (keyword for keyword in call.keywords if keyword.arg not in at_run_time)
        names = {n.id for each in given for n in ast.walk(each.value) if isinstance(n, ast.Name)}
        assigned = _assignments(ast.walk(scope), names)
        assigned += _assignments(iter(sources.tree_of(path).body), names)
        launch = f"{ast.unparse(kernel)}({', '.join(sorted(map(ast.unparse, given)))})"
        yield Site(call.lineno, call.end_lineno or 0, "; ".join(dict.fromkeys([launch, *assigned])))


@cache
def _launches(path: str) -> list[tuple[ast.Call, ast.expr, ast.AST]]:
    """Each with the kernel's expression, and the function that holds it."""
    found = []

    def visit(node: ast.AST, scope: ast.AST) -> None:
        if isinstance(node, ast.Call):
            called = node.func
            if isinstance(called, ast.Subscript) or (
                isinstance(called, ast.Attribute) and called.attr == "warmup"
            ):
                found.append((node, called.value, scope))
        for child in ast.iter_child_nodes(node):
            visit(child, node if isinstance(node, ast.FunctionDef) else scope)

    visit(sources.tree_of(path), ast.Pass())
    return found


def _assignments(nodes: Iterator[ast.AST], names: set[str]) -> list[str]:
    return [
        ast.unparse(node)
        for node in nodes
        if isinstance(node, (ast.Assign, ast.AnnAssign, ast.AugAssign))
        and any(
            isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store) and part.id in names
            for part in ast.walk(node)
        )
    ]
