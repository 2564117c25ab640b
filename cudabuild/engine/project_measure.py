"""Have a project's own build measure it: that knows its flags, and can later reuse the work."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from cudabuild._util import process
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import CMAKE_DIR
from cudabuild.settings.config import Config

WITHOUT_CONCLUSION = {"CUDABUILD_CHECK": "0", "CUDABUILD_REPORT": "0"}

_TREES = ("*", "*/*", "build/*/*")
_TO_STANDARD_ERROR = ("/bin/sh", "-c", 'exec "$@" >&2', "sh")


def measure_project(
    config: Config, env: Mapping[str, str], *, tree: Path | None = None, aside: bool = False
) -> int:
    """The build's status. `aside`, it leaves standard output alone. `tree` is for CMake."""
    for command in _commands(config, tree):
        argv = [*(_TO_STANDARD_ERROR if aside else ()), *command]
        if status := process.run(argv, cwd=config.root, env=env, capture=False).status:
            return status
    return 0


def has_build_script(config: Config) -> bool:
    return any(_mentions_us(config.root / name) for name in ("setup.py", "CMakeLists.txt"))


def _commands(config: Config, tree: Path | None) -> list[list[str]]:
    root = config.root
    if _mentions_us(root / "setup.py") or config.settings.extensions:
        has_script = (root / "setup.py").exists()
        script = ["setup.py"] if has_script else ["-c", "import setuptools; setuptools.setup()"]
        return [[sys.executable, *script, "build_ext", "--cuda-measure"]]
    if _mentions_us(root / "CMakeLists.txt"):
        marks = (p for each in _TREES for p in root.glob(f"{each}/cudabuild.cache/project.json"))
        trees = [] if tree else [mark.parents[1] for mark in marks]
        folder = str(max(trees, key=os.path.getmtime, default=tree or root / "build/cuda-measure"))
        hints = [f"-Dcudabuild_DIR={CMAKE_DIR}", f"-DPython_EXECUTABLE={sys.executable}"]
        hints += [] if trees else ["-DCMAKE_BUILD_TYPE=Release"]
        build = ["cmake", "--build", folder, "--config", "Release", "--target", "cuda-measure"]
        return [["cmake", "-B", folder, *hints], build]
    raise CudabuildError(
        f"neither pyproject.toml, setup.py nor CMakeLists.txt in {root} builds with cudabuild",
        "declare an extension, or wrap the whole build: cudabuild run -- COMMAND",
    )


def _mentions_us(script: Path) -> bool:
    return script.is_file() and b"cudabuild" in script.read_bytes()
