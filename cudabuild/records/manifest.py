"""What a front end was asked to build, what it recorded, and the files that came out.

A report folder is judged from these, so later releases must open them: see tests/data/records-*.
"""

import os
import platform
from typing import Literal

from msgspec import Struct

from cudabuild._util import files
from cudabuild._util.paths import is_within
from cudabuild.model.records import Bundle, Record
from cudabuild.model.report import Gap
from cudabuild.settings.config import Config

FORMAT, VERSION = "cudabuild-records", 2

# A whole build of ours, `cudabuild run`, one wrapped nvcc call, or code compiled at run time.
Kind = Literal["build", "run", "call", "load"]


class FinishedFile(Struct, frozen=True):
    """A module, library, program, object or cubin that holds device code."""

    path: str  # see `portable`
    digest: str
    fatbins: list[str]  # the hash of each one that holds code
    unreadable: Gap | None = None


class Manifest(Bundle, Struct, frozen=True, kw_only=True):
    format: Literal["cudabuild-records"] = "cudabuild-records"
    version: int = VERSION
    kind: Kind = "build"
    root: str
    sources: list[str] = []
    transient: bool = False  # the build made a source, and removed it again
    files: list[FinishedFile] = []
    read: dict[str, Record] = {}  # by fatbin: what was read from a file, as no record had its hash
    outside: dict[str, str] = {}  # the hashes of inputs outside the project, by absolute path
    host: str = ""  # a hash of the name of the machine that has those inputs
    run: str | None = None  # the `cudabuild run`, or the Python program, that it was made under
    command: str = ""  # a hash of that run's command
    settings: str = ""  # a hash of the settings but for the extensions, where it builds none

    # Of a run: the files that are not part of the build, with their size and time.
    passed_over: dict[str, str] = {}

    # Of a call.
    output: str | None = None  # see `portable`
    asked: str | None = None  # a hash of what the settings and variables added to it
    variant: str | None = None  # a hash of its flags
    displaced: bool = False  # a later call has overwritten the output
    scripts: dict[str, str] = {}  # the CMake, Meson and setuptools scripts above its source
    listed_in: str | None = None  # the compile_commands.json that names it

    # Of a load.
    loaded: str | None = None  # the module's name
    origin: str | None = None  # the Python file that asked for it
    environment: str = ""  # a hash of the run's variables


def this_host() -> str:
    return files.digest(platform.node())


def portable(path: str, config: Config) -> str:
    """Relative to the project if the report folder lies there too, since they move together."""
    if is_within(path, config.home) and is_within(config.report_dir, config.home):
        return os.path.relpath(path, config.home)
    return path


def located(path: str, config: Config) -> str:
    return os.path.join(config.home, path)
