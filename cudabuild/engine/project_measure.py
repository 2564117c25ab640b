"""Have a project's own build measure it: that knows its flags, and can later reuse the work."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from cudabuild._util import process
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import CMAKE_DIR
from cudabuild.settings import scikit_build
from cudabuild.settings.config import Config

WITHOUT_CONCLUSION = {"CUDABUILD_CHECK": "0", "CUDABUILD_REPORT": "0"}

OWN_TREE = "build/cuda-measure"

_TREES = ("*", "*/*", "build/*/*")
_TO_STANDARD_ERROR = ("/bin/sh", "-c", 'exec "$@" >&2', "sh")


def measure_project(
    config: Config, env: Mapping[str, str], *, tree: Path | None = None, aside: bool = False
) -> int:
    """The build's status. `aside`, it leaves standard output alone.

    CMake uses `tree`, else the user's newest, else one of ours.
    """
    for command in _commands(config, tree, {**os.environ, **env}):
        argv = [*(_TO_STANDARD_ERROR if aside else ()), *command]
        if status := process.run(argv, cwd=config.root, env=env, capture=False).status:
            return status
    return 0


def has_build_script(config: Config) -> bool:
    scripts = (config.root / "setup.py", scikit_build.source_dir(config.root) / "CMakeLists.txt")
    return any(map(_mentions_us, scripts))


def _commands(config: Config, tree: Path | None, environ: Mapping[str, str]) -> list[list[str]]:
    root = config.root
    if _mentions_us(root / "setup.py") or config.settings.extensions:
        has_script = (root / "setup.py").exists()
        script = ["setup.py"] if has_script else ["-c", "import setuptools; setuptools.setup()"]
        return [[sys.executable, *script, "build_ext", "--cuda-measure"]]
    if _mentions_us((source := scikit_build.source_dir(root)) / "CMakeLists.txt"):
        marks = (p for each in _TREES for p in root.glob(f"{each}/cudabuild.cache/project.json"))
        users = [] if tree else [m.parents[1] for m in marks if m.parents[1] != root / OWN_TREE]
        folder = max(users, key=os.path.getmtime, default=tree or root / OWN_TREE)
        options = [f"-Dcudabuild_DIR={CMAKE_DIR}", f"-DPython_EXECUTABLE={sys.executable}"]
        if not users:  # nobody chose the values in its cache, so they must not outlive an edit
            options += ["--fresh", "-S", str(source)]
        if not users or (folder / "CMakeInit.txt").exists():
            options += scikit_build.cmake_arguments(root, environ)
        build = ["cmake", "--build", str(folder), "--config", "Release", "--target", "cuda-measure"]
        return [["cmake", "-B", str(folder), *options], build]
    raise CudabuildError(
        f"neither pyproject.toml, setup.py nor CMakeLists.txt in {root} builds with cudabuild",
        "declare an extension, or wrap the whole build: cudabuild run -- COMMAND",
    )


def _mentions_us(script: Path) -> bool:
    return script.is_file() and b"cudabuild" in script.read_bytes()
