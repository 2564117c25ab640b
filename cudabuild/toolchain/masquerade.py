"""Programs that pose as a compiler: caches, and drivers with a subcommand."""

import os
import shlex
from pathlib import Path

from cudabuild._util import files
from cudabuild._util.argv import split_invocation
from cudabuild._util.process import which


def behind_cache(name: str) -> str:
    """The compiler that a link to ccache or sccache stands for, as in /usr/lib/ccache."""
    if not cache_of(name):
        return name
    on_path = (which(os.path.join(f, os.path.basename(name))) for f in os.get_exec_path())
    return next((path for path in on_path if path and not cache_of(path)), name)


def as_one_program(command: list[str], workspace: Path) -> list[str]:
    """`zig c++` as a script, since nvcc and the caches take a compiler of one word."""
    *_, last = launcher = ["", *split_invocation(command).launcher]
    if os.path.basename(last) not in ("zig", "python-zig"):
        return command
    position = len(launcher) - 1
    driver, subcommand = which(last) or last, command[position]
    script = workspace / "tools" / files.digest(os.path.realpath(driver)) / f"zig-{subcommand}"
    stamp = os.stat(driver).st_mtime_ns if os.path.exists(driver) else 0
    text = f'#!/bin/sh\n# {stamp}\nexec {shlex.join([driver, subcommand])} "$@"\n'
    files.write_script(script, text)
    return [*command[: position - 1], str(script), *command[position + 1 :]]


def cache_of(name: str) -> str | None:
    """The compiler cache that this program really is, if any."""
    names = map(os.path.basename, (name, os.path.realpath(which(name) or name)))
    return next((cache for cache in names if cache in ("ccache", "sccache")), None)
