"""What scikit-build-core would tell CMake, for a configure that goes without it."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cudabuild._util.errors import CudabuildError
from cudabuild.settings.loading import read_toml


def cmake_arguments(root: Path, environ: Mapping[str, str] = os.environ) -> list[str]:
    document = read_toml(root / "pyproject.toml")
    table = document.get("tool", {}).get("scikit-build", {})
    if any("cmake" in override for override in table.get("overrides", ())):
        raise CudabuildError(
            "[[tool.scikit-build.overrides]] changes CMake's options, which only it can work out",
            "build with pip, and judge that build: `cudabuild check`, or --against a report",
        )
    cmake, project = table.get("cmake", {}), document.get("project", {})
    defines = {
        "CMAKE_BUILD_TYPE": environ.get("SKBUILD_CMAKE_BUILD_TYPE")
        or cmake.get("build-type", "Release")
    }
    if "scikit_build_core" in document.get("build-system", {}).get("build-backend", ""):
        defines |= {"SKBUILD": "2", "SKBUILD_PROJECT_VERSION": project.get("version", "0")}
        defines["SKBUILD_PROJECT_NAME"] = (
            project.get("name", "").replace("-", "_").replace(".", "_")
        )
    defines |= {name: _text(value, environ) for name, value in cmake.get("define", {}).items()}
    return [
        *(f"-D{name}={value}" for name, value in defines.items() if value is not None),
        *(f"-D{pair}" for pair in environ.get("SKBUILD_CMAKE_DEFINE", "").split(";") if pair),
        *(
            filter(None, environ["SKBUILD_CMAKE_ARGS"].split(";"))
            if "SKBUILD_CMAKE_ARGS" in environ
            else cmake.get("args", ())
        ),
        *shlex.split(environ.get("CMAKE_ARGS", "")),
    ]


def source_dir(root: Path) -> Path:
    table = read_toml(root / "pyproject.toml").get("tool", {}).get("scikit-build", {})
    return root / str(table.get("cmake", {}).get("source-dir", "."))


def _text(value: Any, environ: Mapping[str, str]) -> str | None:
    if isinstance(value, dict):
        value = environ.get(value.get("env", "")) or value.get("default")
    if isinstance(value, list):
        return ";".join(map(str, value))
    return None if value is None else str(value).upper() if isinstance(value, bool) else str(value)
