"""The code with which Python chooses a Triton kernel's constants.

Saved kernels hold the values that this code gave on a GPU, so they are outdated once it changes.
"""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from functools import cache
from typing import Any

from . import sources, spool

_NOT_CONSTANTS = ("grid", "stream")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def name_at(path: str, line: int) -> str | None:
    """What the launch at that line calls its kernel, as `ops.scale` in `ops.scale[grid](x)`."""
    calls = (c for c in _launches(path) if c.lineno <= line <= (c.end_lineno or 0))
    return next((_kernel_of(call) for call in calls), None)


def fingerprint(path: str, name: str, function: Any) -> tuple[str, set[str]]:
    """A hash of each launch of `name` in that file and all that its constants depend on.

    With the files that this code lies in.
    """
    constant_at = {p.num for p in function.params if p.is_constexpr}
    at_run_time = {p.name for p in function.params if not p.is_constexpr}.union(_NOT_CONSTANTS)
    found = _Slice()
    for call in (call for call in _launches(path) if _kernel_of(call) == name):
        # After *args, no position is known.
        star = next((n for n, a in enumerate(call.args) if isinstance(a, ast.Starred)), 1 << 30)
        given: list[ast.AST] = [a for n, a in enumerate(call.args) if n in constant_at or n >= star]
        given += (keyword for keyword in call.keywords if keyword.arg not in at_run_time)
        found.lines.add(_shape(given))
        for node in given:
            found.add(node, path)
    # Heuristics and pruning rules choose constants too. Configurations are read anew each time.
    own = function.fn.__code__.co_filename
    definitions = (n for n in ast.walk(sources.tree_of(own)) if isinstance(n, _FUNCTIONS))
    decorators = (d for n in definitions if n.name == function.__name__ for d in n.decorator_list)
    for call in (d for d in decorators if isinstance(d, ast.Call)):
        if ast.unparse(call.func).endswith("heuristics"):
            found.add(call, own)
        for keyword in (k for k in call.keywords if k.arg == "prune_configs_by"):
            found.add(keyword, own)
    return spool.digest("\n".join(sorted(found.lines)).encode()), {path, *found.files}


class _Slice:
    """The statements that can decide a value. It follows names, and imports within the project."""

    def __init__(self) -> None:
        self.lines: set[str] = set()
        self.files: set[str] = set()
        self._seen: set[int] = set()

    def add(self, node: ast.AST, path: str) -> None:
        if id(node) in self._seen or _is_device_code(node):
            return
        self._seen.add(id(node))
        self.lines.add(_shape(node))
        self.files.add(path)
        for part in ast.walk(node):
            if isinstance(part, ast.Name):
                parent = _parents(path).get(part)
                attribute = parent.attr if isinstance(parent, ast.Attribute) else None
                self._add_bindings(part.id, attribute, _scopes_of(part, path), path)

    def _add_bindings(
        self, name: str, attribute: str | None, scopes: list[ast.AST], path: str
    ) -> None:
        for scope in scopes:
            bindings = _bindings(path, scope).get(name, ())
            for node in bindings:
                if isinstance(node, (ast.Import, ast.ImportFrom)):
                    self._add_import(node, name, attribute, path)
                elif not isinstance(node, ast.arg):
                    self.add(node, path)
                    self._add_conditions(node, scope, path)
            if bindings:
                return

    def _add_conditions(self, node: ast.AST, scope: ast.AST, path: str) -> None:
        while node is not scope and node in _parents(path):
            node = _parents(path)[node]
            if isinstance(node, (ast.If, ast.While)):
                self.add(node.test, path)

    def _add_import(
        self, node: ast.Import | ast.ImportFrom, name: str, attribute: str | None, path: str
    ) -> None:
        alias = next(a for a in node.names if (a.asname or a.name.partition(".")[0]) == name)
        level, base = getattr(node, "level", 0), getattr(node, "module", None) or ""
        wanted = [(f"{base}.{alias.name}", attribute)]
        wanted += [(base, alias.name)] if isinstance(node, ast.ImportFrom) else []
        for module, member in wanted:
            file = _file_of(module, level, path)
            if file and member and (key := hash((file, member))) not in self._seen:
                self._seen.add(key)
                self._add_bindings(member, None, [sources.tree_of(file)], file)


def _shape(value: object) -> str:
    """Unlike ast.dump and ast.unparse, the same on every Python, and blind to docstrings."""
    if isinstance(value, list):
        return " ".join(filter(None, map(_shape, value)))
    if not isinstance(value, ast.AST):
        return "" if value is None or value == "" else ascii(value)
    if isinstance(value, ast.Expr) and isinstance(value.value, ast.Constant):
        return ""
    fields = _shape([field for _, field in ast.iter_fields(value)])
    return f"{type(value).__name__}({fields})" if getattr(value, "value", None) != "" else ""


def _file_of(module: str, level: int, beside: str) -> str | None:
    """By the folders around the importing file, so that no module must be imported for this."""
    folders = [os.path.dirname(beside)]
    while len(folders) < level or (not level and os.path.dirname(folders[-1]) != folders[-1]):
        folders.append(os.path.dirname(folders[-1]))
    stem = os.path.join("", *filter(None, module.split(".")))
    for folder in folders[-1:] if level else [*folders, *sources.source_folders()]:
        for path in (f"{folder}/{stem}.py", f"{folder}/{stem}/__init__.py"):
            if os.path.isfile(path) and sources.project_file(path):
                return path
    return None


@cache
def _bindings(path: str, scope: ast.AST) -> dict[str, list[ast.AST]]:
    """For each name, what gives it a value in this function or module, or changes that value."""
    found: dict[str, list[ast.AST]] = {}
    for name, node in _own_bindings(scope):
        found.setdefault(name, []).append(node)
    return found


def _own_bindings(scope: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    if isinstance(scope, _FUNCTIONS):
        arguments = scope.args
        positional = [*arguments.posonlyargs, *arguments.args]
        yield from ((a.arg, a) for a in (*positional, *arguments.kwonlyargs))
        defaults = zip(positional[::-1], arguments.defaults[::-1], strict=False)
        pairs = [*defaults, *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=False)]
        yield from ((argument.arg, default) for argument, default in pairs if default)
    waiting = list(getattr(scope, "body", ()))
    while waiting:
        node = waiting.pop()
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            yield node.name, node
            continue
        waiting += (c for c in ast.iter_child_nodes(node) if not isinstance(c, ast.expr))
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            yield from ((a.asname or a.name.partition(".")[0], node) for a in node.names)
        elif isinstance(node, ast.For):
            yield from ((name, node.iter) for name in _changed_by(node.target))
        elif isinstance(node, (ast.Assign, ast.AnnAssign, ast.AugAssign)):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield from ((name, node) for target in targets for name in _changed_by(target))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            changes = getattr(node.value.func, "attr", "") in ("update", "setdefault", "append")
            yield from ((name, node) for name in _changed_by(node.value.func) if changes)


def _changed_by(target: ast.AST) -> list[str]:
    while isinstance(target, (ast.Subscript, ast.Attribute, ast.Starred)):
        target = target.value
    if isinstance(target, ast.Name):
        return [target.id]
    return [name for item in getattr(target, "elts", ()) for name in _changed_by(item)]


def _is_device_code(node: ast.AST) -> bool:
    """A Triton function that is passed as a constant is compiled from today's text."""
    return any("jit" in ast.unparse(d) for d in getattr(node, "decorator_list", ()))


def _scopes_of(node: ast.AST, path: str) -> list[ast.AST]:
    scopes = []
    while node in _parents(path):
        node = _parents(path)[node]
        scopes += [node] if isinstance(node, (*_FUNCTIONS, ast.Module)) else []
    return list(scopes)


@cache
def _parents(path: str) -> dict[ast.AST, ast.AST]:
    nodes = ast.walk(sources.tree_of(path))
    return {child: node for node in nodes for child in ast.iter_child_nodes(node)}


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
