"""Configure and build a scratch project with CMake."""

import pytest

from support import REPOSITORY

# For all but a module's life, the second generator is left to the matrix, to keep CI short.
MAKE_IN_THE_MATRIX = ["Ninja", pytest.param("Unix Makefiles", marks=pytest.mark.slow)]
HEAD = """
cmake_minimum_required(VERSION 3.24...4.1)
project(demo LANGUAGES CXX)
find_package(cudabuild CONFIG REQUIRED)
"""


def configure(project, *options, generator="Ninja", **env):
    hint = "-Dcudabuild_DIR=" + str(REPOSITORY / "cudabuild/cmake")
    return project.run("cmake", "-Werror=dev", "-G", generator, "-B", "out", hint, *options, **env)


def build(project, target=None, **env):
    return project.run(
        "cmake",
        "--build",
        "out",
        "--config",
        "Release",
        *(["--target", target] if target else []),
        **env,
    )


def one_line(text):
    return " ".join(text.split())
