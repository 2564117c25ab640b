"""The scripts and templates that a configure read, from CMake's file API."""

import os
from pathlib import Path

from msgspec import Struct

from cudabuild._util import files
from cudabuild._util.errors import CudabuildError
from cudabuild.integrations.cmake.project import Project

_NO_SCRIPTS = {"CMakeFiles", "cudabuild.cache", "pyproject.toml"}


class _Reply(Struct, rename="camel"):
    kind: str
    json_file: str


class _Index(Struct):
    objects: list[_Reply]


class _Input(Struct, rename="camel"):
    path: str
    is_generated: bool = False


class _CMakeFiles(Struct):
    inputs: list[_Input]


def configure_inputs(project: Project) -> list[str]:
    folder = Path(project.binary_dir, ".cmake/api/v1/reply")
    index = files.load_cached(max(folder.glob("index-*.json"), default=folder), _Index)
    names = (r.json_file for r in (index.objects if index else ()) if r.kind == "cmakeFiles")
    if not (reply := files.load_cached(folder / next(names, ""), _CMakeFiles)):
        raise CudabuildError(
            f"CMake has not listed the project's scripts in {folder}", "configure the tree again"
        )
    paths = (i.path for i in reply.inputs if not i.is_generated)
    return [
        os.path.join(project.source_dir, p) for p in paths if _NO_SCRIPTS.isdisjoint(Path(p).parts)
    ]
