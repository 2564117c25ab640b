"""Have a project's own build measure it: that knows its flags, and can later reuse the work."""

import os
import re
import shlex
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from cudabuild._util import context, process
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import CMAKE_DIR, PACKAGE, launch_command
from cudabuild.engine.backend import MISSING_BACKEND
from cudabuild.model import saved_kernels
from cudabuild.settings.config import Config
from cudabuild.settings.loading import read_toml, shell_args

WITHOUT_CONCLUSION = {"CUDABUILD_CHECK": "0", "CUDABUILD_REPORT": "0"}
OWN_TREE = "build/cuda-measure"
_JIT_CACHES = ("TRITON_CACHE_DIR", "CUPY_CACHE_DIR")
_TREES = ("*", "*/*", "build/*/*")
_DEFAULT_BACKEND = "setuptools.build_meta:__legacy__"
_SCIKIT_BUILD = "scikit_build_core.build"


class _Backend(NamedTuple):
    name: str
    path: list[str]


def measure_project(
    config: Config,
    env: Mapping[str, str | None],
    *,
    tree: Path | None = None,
    output: Callable[[bytes], object] | None = None,
) -> int:
    """The build's status. With `output`, the build prints nothing itself.

    CMake uses `tree`, else the user's newest, else one of ours.
    """

    def run(*argv: str, **variables: str) -> int:
        return process.run(
            argv,
            cwd=config.root,
            env={**env, **variables},
            capture=bool(output),
            on_output=output or len,
        ).status

    builds, commands = has_build_script(config), config.settings.measure_commands
    has_saved = (config.root / saved_kernels.FILE).exists()
    if not builds and not commands and not has_saved:
        raise CudabuildError(
            "neither pyproject.toml, setup.py nor CMakeLists.txt "
            f"in {config.root} builds with cudabuild",
            "declare an extension, name the build's command in measure-commands, "
            "or save its Triton and CuPy kernels with `cudabuild run --save-kernels`",
        )
    is_asked_about_one_file = context.VARIABLE in env
    replays = has_saved and not is_asked_about_one_file
    status = run(*launch_command("integrations.jit.measuring")) if replays else 0
    status = status or (_run_build(config, tree, run) if builds else 0)
    for command in commands:
        words = (arg.text for arg in shell_args(command, "measure-commands"))
        # These caches miss some edits, and would give a ref the working tree's kernels.
        with tempfile.TemporaryDirectory(prefix="cudabuild-") as empty:
            caches = dict.fromkeys(_JIT_CACHES, empty)
            status = status or run(*launch_command("cli.main"), "run", "--", *words, **caches)
    return status


def _run_build(config: Config, tree: Path | None, run: Callable[..., int]) -> int:
    root, backend = config.root, _backend(config)
    users = None if tree or _builds_with_setuptools(config) else _newest_tree(root)
    folder = users or tree or root / OWN_TREE
    # Nobody chose the values in such a tree's cache by hand, so they must not outlive an edit.
    if is_generated := not users or bool(backend and (users / "CMakeInit.txt").exists()):
        (folder / "CMakeCache.txt").unlink(missing_ok=True)
    if backend and is_generated:
        driver = (sys.executable, "-P", str(PACKAGE / "_launch.py"), "engine.backend")
        status = run(*driver, backend.name, *backend.path, SKBUILD_BUILD_DIR=str(folder))
        if status == MISSING_BACKEND:
            raise CudabuildError(
                f"the build backend {backend.name} cannot be imported",
                f"install its requirements: pip install {shlex.join(config.build_requires)}",
            )
        return status
    options = [f"-Dcudabuild_DIR={CMAKE_DIR}", f"-DPython_EXECUTABLE={sys.executable}"]
    options += [] if users else ["-S", str(root), "-DCMAKE_BUILD_TYPE=Release"]
    return run("cmake", "-B", str(folder), *options) or run(
        "cmake", "--build", str(folder), "--config", "Release", "--target", "cuda-measure"
    )


def has_build_script(config: Config) -> bool:
    return bool(_backend(config)) or _mentions(config.root / "CMakeLists.txt", b"cudabuild")


def _backend(config: Config) -> _Backend | None:
    """None for a project that CMake builds without one, or that does not use cudabuild."""
    root, document = config.root, read_toml(config.root / "pyproject.toml")
    system, tool = document.get("build-system", {}), document.get("tool", {})
    usual = _SCIKIT_BUILD if "scikit-build" in tool and not (root / "setup.py").exists() else None
    name = system.get("build-backend", usual or _DEFAULT_BACKEND)
    path, cmake = system.get("backend-path", []), tool.get("scikit-build", {}).get("cmake", {})
    uses_cmake = _mentions(root / cmake.get("source-dir", ".") / "CMakeLists.txt", b"cudabuild")
    runs_cmake = (
        path or "scikit_build" in name or "cmake" in name or _mentions(root / "setup.py", b"cmake")
    )
    is_required = not uses_cmake and any(
        re.match(r"(?i)\s*cudabuild(?![\w.-])", each) for each in config.build_requires
    )
    is_used = _builds_with_setuptools(config) or (uses_cmake and runs_cmake) or is_required
    return _Backend(name, path) if is_used else None


def _builds_with_setuptools(config: Config) -> bool:
    return bool(config.settings.extensions) or _mentions(config.root / "setup.py", b"cudabuild")


def _newest_tree(root: Path) -> Path | None:
    marks = (p for each in _TREES for p in root.glob(f"{each}/cudabuild.cache/project.json"))
    trees = (mark.parents[1] for mark in marks if mark.parents[1] != root / OWN_TREE)
    return max(trees, key=os.path.getmtime, default=None)


def _mentions(script: Path, word: bytes) -> bool:
    return script.is_file() and word in script.read_bytes().lower()
