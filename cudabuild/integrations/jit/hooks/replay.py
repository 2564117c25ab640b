"""A worker of `cudabuild measure`. It compiles saved kernels, and the hooks record them."""

from __future__ import annotations

import json
import os
import sys
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

from . import sources, spool

TASKS, CLAIMED, DONE = "tasks", ".claimed", ".done"
_SAVE_AGAIN = "on a GPU, run `cudabuild run --save-kernels -- COMMAND`, and commit the file"
_INSTALL = "install what it imports, and let it be imported on a machine with no GPU"


class Outdated(Exception):
    """What was saved does not fit today's source."""


def work() -> None:
    plan = json.loads(sources.content_of(os.path.join(spool.folder(), TASKS)))
    sys.meta_path.insert(0, finder := _ProjectFirst(plan["kernels"]))
    for task, (number, variant, capability) in enumerate(plan["tasks"]):
        mark = os.path.join(spool.folder(), str(task))
        try:
            os.close(os.open(mark + CLAIMED, os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            continue
        sources.launching_files.clear()
        finder.prefer(plan["kernels"][number])
        _compile(plan["kernels"][number], variant, capability)
        os.close(os.open(mark + DONE, os.O_CREAT))


def _compile(kernel: dict[str, Any], variant: str, capability: int) -> None:
    name, source = kernel["name"], kernel["source"]
    if not os.path.exists(os.path.join(sources.root(), source)):
        spool.problem(f"{name} was saved from {source}, which no longer exists", _SAVE_AGAIN)
        return
    module = _imported(kernel["module"], source)
    if isinstance(module, str):
        spool.problem(f"it cannot be imported as {kernel['module']}: {module}", _INSTALL, source)
        return
    launches = [x for x in kernel["launches"] if (x.get("tuned_for") or x["variant"]) == variant]
    try:
        compiler = import_module(f"{__package__}.{kernel['compiler']}_replay")
        compiler.compile_again(module, kernel, launches, capability)
    except NotImplementedError as why:
        fix = "pass a plain value or a module's global, or compile it in one of measure-commands"
        spool.problem(f"{name} cannot be compiled again: {summary(why)}", fix, source)
    except Outdated as why:
        spool.problem(f"{name} has changed since it was saved: {why}", _SAVE_AGAIN, source)
    except Exception as error:
        reason = f"{name} does not compile for sm_{capability}: {summary(error)}"
        spool.problem(reason, "correct the kernel, or leave that arch out", source)


def cache_for(inputs: dict[str, str]) -> str:
    """A folder for just this content of these files."""
    home = (
        spool.folder()
        if sources.UNVERIFIED in inputs.values()
        else spool.settings()["replay_cache"]
    )
    folder = os.path.join(home, spool.digest(json.dumps(inputs).encode()))
    os.makedirs(folder, exist_ok=True)
    os.utime(folder)
    return folder


def summary(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    lines = [line.strip() for line in str(error).splitlines() if line.strip(" ^")]
    telling = [line for line in lines if "error" in line.lower()]
    return f"{type(error).__name__}: {' '.join(telling[:2] or lines[-1:])[:300]}"


@cache
def _imported(name: str, source: str) -> ModuleType | str:
    """Or why that fails."""
    parts = name.split(".")
    try:
        for package in (".".join(parts[:end]) for end in range(1, len(parts))):
            try:
                import_module(package)
            except Exception:  # it may need its compiled extension, which the kernel does not
                if not (spec := find_spec(package)):
                    raise
                sys.modules[package] = module_from_spec(spec)
        module = import_module(name)
    except BaseException as error:  # a script may exit, and a test file may skip itself
        return summary(error)
    is_that_file = os.path.samefile(module.__file__ or "/", os.path.join(sources.root(), source))
    return module if is_that_file else f"that name leads to {module.__file__}"


class _ProjectFirst:
    """An installed copy of the project, or an editable install of another checkout, must lose."""

    def __init__(self, kernels: list[dict[str, Any]]) -> None:
        self._folders: dict[str, str] = {}
        sys.path.insert(0, sources.root())
        for kernel in kernels:
            self.prefer(kernel)

    def prefer(self, kernel: dict[str, Any]) -> None:
        """Scripts in two folders can have one name."""
        folder = os.path.join(sources.root(), kernel["source"]).removesuffix("/__init__.py")
        for _ in kernel["module"].split("."):
            folder = os.path.dirname(folder)
        top = kernel["module"].partition(".")[0]
        if self._folders.setdefault(top, folder) != folder:
            self._folders[top] = folder
            for name in [name for name in sys.modules if name.partition(".")[0] == top]:
                del sys.modules[name]
        sys.path[:] = dict.fromkeys([folder, *sys.path])

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        folder = self._folders.get(name.partition(".")[0])
        return PathFinder.find_spec(name, path or [folder]) if folder else None
