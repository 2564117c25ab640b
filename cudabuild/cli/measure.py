"""`cudabuild measure`."""

import os
import sys
from pathlib import Path

from cudabuild._util import process
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import CMAKE_DIR
from cudabuild.cli import arguments
from cudabuild.settings.config import Config

_TREES = ("*", "*/*", "build/*/*")


def main(argv: list[str]) -> int:
    parser = arguments.parser_for("measure")
    parser.add_argument("-v", "--verbose", action="store_true", help="say why and how")
    args = arguments.parse(parser, argv)
    config = arguments.config_of(args)
    env = {"CUDABUILD_VERBOSE": "1"} if args.verbose else {}
    for command in _commands(config):
        if status := process.run(command, cwd=config.root, env=env, capture=False).status:
            return status
    return 0


def _commands(config: Config) -> list[list[str]]:
    """The project's own build knows its flags, and a full build can then reuse the work."""
    root, measure = config.root, ["build_ext", "--cuda-measure"]
    if _mentions_us(root / "setup.py") or config.settings.extensions:
        script = (
            ["setup.py"]
            if (root / "setup.py").exists()
            else ["-c", "import setuptools; setuptools.setup()"]
        )
        return [[sys.executable, *script, *measure]]
    if _mentions_us(root / "CMakeLists.txt"):
        trees = [
            p.parents[1]
            for tree in _TREES
            for p in root.glob(f"{tree}/cudabuild.cache/project.json")
        ]
        tree = str(max(trees, key=os.path.getmtime, default=root / "build/cuda-measure"))
        hints = [f"-Dcudabuild_DIR={CMAKE_DIR}", f"-DPython_EXECUTABLE={sys.executable}"]
        configure = [
            "cmake",
            "-B",
            tree,
            *hints,
            *([] if trees else ["-DCMAKE_BUILD_TYPE=Release"]),
        ]
        return [
            configure,
            ["cmake", "--build", tree, "--config", "Release", "--target", "cuda-measure"],
        ]
    raise CudabuildError(
        f"neither pyproject.toml, setup.py nor CMakeLists.txt in {root} builds with cudabuild",
        "declare an extension, or wrap the whole build: cudabuild run -- COMMAND",
    )


def _mentions_us(script: Path) -> bool:
    return script.is_file() and b"cudabuild" in script.read_bytes()
