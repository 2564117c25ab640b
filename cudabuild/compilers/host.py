"""Compile a C or C++ file of a build that we own."""

import itertools
import os
import tempfile
from pathlib import Path

from cudabuild._util import process
from cudabuild._util.argv import HEADER_SEARCH_OPTIONS, files_named_by, values_of
from cudabuild.compilers import caches, diagnosis
from cudabuild.compilers.step import Outcome, Step
from cudabuild.flags.quoting import split_options_file
from cudabuild.freshness.dependencies import read_depfile
from cudabuild.freshness.lookups import Lookups
from cudabuild.freshness.stable_paths import StablePaths
from cudabuild.settings.config import Config
from cudabuild.toolchain.masquerade import behind_cache

_NAME_AN_OUTPUT = ("-o", "-MF", "-MT")


def run_host(step: Step, config: Config, depfile: str | None) -> Outcome:
    stable = StablePaths(step.workspace, step.cwd)
    argv = [step.compiler, *(stable.argument(arg.text) for arg in step.args)]
    if not depfile:
        depfile = os.path.relpath(os.path.join(step.slot or "", "headers.d"), step.cwd)
        argv += ["-MD", "-MF", depfile]
    warnings: list[str] = []
    launch = caches.for_host(step, config.root_folder, host_inputs(step), lambda: _scan(step, argv))
    done = caches.run(launch, argv, step.cwd, {}, warnings)
    outcome = Outcome(status=done.status, stdout=done.stdout, stderr=done.stderr, warnings=warnings)
    if done.status:
        outcome.advice = diagnosis.diagnose(done.status, done.output, None)
    elif Path(step.cwd, depfile).exists():
        outcome.dependencies = read_depfile(depfile, step.cwd)
        outcome.search = _lookups(step, outcome.dependencies).search()
    return outcome


def host_words(step: Step) -> list[str]:
    """The arguments, each response file followed by its content."""
    words = []
    for word in (arg.text for arg in step.args):
        path = Path(step.cwd, word[1:])
        is_file = word.startswith("@") and path.is_file()
        words += (
            [word, *split_options_file(os.fsdecode(path.read_bytes()), word)] if is_file else [word]
        )
    return words


def host_inputs(step: Step) -> list[str]:
    """The files that flags name, which no header list shows."""
    words = host_words(step)
    own = values_of(words, "-o", "-MF", "-MT", "-c")
    return files_named_by((w for w in words if w not in own and w[:2] != "-D"), step.cwd)


def _scan(step: Step, argv: list[str]) -> list[str]:
    flags = [
        word
        for previous, word in itertools.pairwise(argv)
        if previous not in _NAME_AN_OUTPUT and word not in (*_NAME_AN_OUTPUT, "-c", "-MD", "-MMD")
    ]
    with tempfile.TemporaryDirectory(prefix="cudabuild-") as scratch:
        depfile = os.path.join(scratch, "headers.d")
        asked = process.run([behind_cache(argv[0]), *flags, "-M", "-MF", depfile], cwd=step.cwd)
        read = [] if asked.status else read_depfile(depfile, step.cwd)
    return [*read, *_lookups(step, read).tested_files()]


def _lookups(step: Step, read: list[str]) -> Lookups:
    words = host_words(step)
    return Lookups(read, values_of(words, *HEADER_SEARCH_OPTIONS), words, step.cwd)
