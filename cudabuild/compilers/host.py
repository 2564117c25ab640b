"""Compile a C or C++ file of a build that we own."""

import itertools
import os
import re
import shlex
import tempfile
from pathlib import Path

from cudabuild._util import process
from cudabuild.compilers import caches
from cudabuild.compilers.step import HostStep, Outcome
from cudabuild.diagnosis.recogniser import Circumstances
from cudabuild.diagnosis.table import diagnose
from cudabuild.flags.host import HostCommand, with_response_files
from cudabuild.freshness.dependencies import read_depfile
from cudabuild.freshness.header_search import Lookups
from cudabuild.freshness.stable_paths import StablePaths
from cudabuild.settings.config import Config
from cudabuild.toolchain.discovery import behind_cache

_NAME_AN_OUTPUT = ("-o", "-MF", "-MT", "-MQ")
_ABOUT_THE_LIST = re.compile(r"(?:-Wp,)?-M|--write-(?:user-)?dependencies")


def run_host(step: HostStep, config: Config) -> Outcome:
    cwd, depfile = step.command.cwd, step.depfile
    stable = StablePaths(step.workspace, cwd)
    argv = [step.compiler, *map(stable.argument, step.command.argv)]
    if not depfile:
        depfile = os.path.relpath(os.path.join(step.slot or "", "headers.d"), cwd)
        argv += ["-MD", "-MF", depfile]
    warnings: list[str] = []
    launch = caches.for_host(step, config.root_folder, lambda: _scan(step.command, argv))
    done = caches.run(launch, argv, cwd, {}, warnings)
    outcome = Outcome(
        status=done.status,
        stdout=done.stdout,
        stderr=done.stderr,
        warnings=warnings,
        peak_bytes=done.peak_bytes,
    )
    if done.status:
        outcome.advice = diagnose(done.output, Circumstances(done.status))
        return outcome
    listed = read_depfile(depfile, cwd) if Path(cwd, depfile).exists() else []
    read = _ask_for_headers(argv, cwd) if _shapes_the_list(step) else listed
    lookups = _lookups(step.command, read)
    outcome.dependencies = listed if read else []
    outcome.unlisted = [*set(read).difference(listed), *lookups.unlisted]
    outcome.search, outcome.links = lookups.search(), lookups.links()
    if lookups.hides_names:
        preprocess = shlex.join([*_without_outputs(argv, cwd), "-E"])
        outcome.probes = [f"cd {shlex.quote(cwd)} && {preprocess}"]
    return outcome


def _shapes_the_list(step: HostStep) -> bool:
    """Whether a flag such as -MMD leaves headers out of the list, or sends it elsewhere."""
    words = step.command.host_words
    asked = [word for word in words if _ABOUT_THE_LIST.match(word)]
    return sorted(asked) != (["-MD", "-MF", "-MT"] if step.depfile else [])


def _scan(command: HostCommand, argv: list[str]) -> list[str]:
    """For a cache's key. Empty if files alone do not decide what the compile gives."""
    read = _ask_for_headers(argv, command.cwd)
    lookups = _lookups(command, read)
    return [] if lookups.hides_names else [*read, *lookups.tested_files()]


def _ask_for_headers(argv: list[str], cwd: str) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="cudabuild-") as scratch:
        depfile = os.path.join(scratch, "headers.d")
        asked = process.run([*_without_outputs(argv, cwd), "-M", "-MF", depfile], cwd=cwd)
        return [] if asked.status or not os.path.exists(depfile) else read_depfile(depfile, cwd)


def _without_outputs(argv: list[str], cwd: str) -> list[str]:
    """The compiler itself, with no flag that asks for an object or a header list."""
    words = [word for word in with_response_files(argv, cwd) if not word.startswith("@")]
    flags = (
        word
        for previous, word in itertools.pairwise(words)
        if previous not in _NAME_AN_OUTPUT
        and word not in ("-o", "-c")
        and not _ABOUT_THE_LIST.match(word)
    )
    return [behind_cache(argv[0]), *flags]


def _lookups(command: HostCommand, read: list[str]) -> Lookups:
    return Lookups(read, command.header_dirs, command.host_words, command.cwd)
