"""Compile a C or C++ file of a build that we own."""

import itertools
import os
import tempfile
from pathlib import Path

from cudabuild._util import process
from cudabuild.compilers import caches
from cudabuild.compilers.step import HostStep, Outcome
from cudabuild.diagnosis.recogniser import Circumstances
from cudabuild.diagnosis.table import diagnose
from cudabuild.flags.host import HostCommand
from cudabuild.freshness.dependencies import read_depfile
from cudabuild.freshness.lookups import Lookups
from cudabuild.freshness.stable_paths import StablePaths
from cudabuild.settings.config import Config
from cudabuild.toolchain.masquerade import behind_cache

_NAME_AN_OUTPUT = ("-o", "-MF", "-MT")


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
    elif Path(cwd, depfile).exists():
        outcome.dependencies = read_depfile(depfile, cwd)
        outcome.search = _lookups(step.command, outcome.dependencies).search()
    return outcome


def _scan(command: HostCommand, argv: list[str]) -> list[str]:
    flags = [
        word
        for previous, word in itertools.pairwise(argv)
        if previous not in _NAME_AN_OUTPUT and word not in (*_NAME_AN_OUTPUT, "-c", "-MD", "-MMD")
    ]
    with tempfile.TemporaryDirectory(prefix="cudabuild-") as scratch:
        depfile = os.path.join(scratch, "headers.d")
        asked = process.run([behind_cache(argv[0]), *flags, "-M", "-MF", depfile], cwd=command.cwd)
        read = [] if asked.status else read_depfile(depfile, command.cwd)
    return [*read, *_lookups(command, read).tested_files()]


def _lookups(command: HostCommand, read: list[str]) -> Lookups:
    return Lookups(read, command.header_dirs, command.host_words, command.cwd)
