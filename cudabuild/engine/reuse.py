"""Run a step of a build that we own, or reuse its object if nothing that shaped it has changed.

Only content counts. File times cannot be trusted in either direction: an isolated build gives
unchanged headers new ones, and a restored file brings its old one back.
"""

import os
import resource
import shutil
import time
from functools import cache
from pathlib import Path

from msgspec import Struct, structs

from cudabuild._util import files
from cudabuild._util.paths import PACKAGE
from cudabuild.compilers import caches
from cudabuild.compilers.host import host_inputs, run_host
from cudabuild.compilers.nvcc import checked_command, run_nvcc
from cudabuild.compilers.step import Outcome, Step
from cudabuild.engine import capacity
from cudabuild.flags.command import parse_command
from cudabuild.freshness.dependencies import digests_since, write_depfile
from cudabuild.freshness.header_search import HeaderFinder
from cudabuild.freshness.lookups import with_passed_over
from cudabuild.freshness.stable_paths import StablePaths
from cudabuild.report.model import HeaderSearch
from cudabuild.report.records import UNVERIFIED, Record
from cudabuild.settings.config import Config
from cudabuild.toolchain import toolkit
from cudabuild.toolchain.variables import hidden_inputs

# With these the compiler reads or writes files that its header list does not show.
_UNTRACKED = (
    *("-Winvalid-pch", "-include-pch", "-fmodule", "-fprofile-use", "-fauto-profile", "-fplugin"),
    *("-specs", "--specs", "-gsplit-dwarf", "--coverage", "-ftest-coverage"),
)


class History(Struct, frozen=True, kw_only=True):
    """The last successful run of a step."""

    key: str
    inputs: dict[str, str]
    unlisted: list[str]  # the inputs that a build tool does not hear about
    compilers: dict[str, str]
    source: str | None
    search: HeaderSearch
    output: str
    records: list[Record]
    seconds: float
    expected_seconds: float
    peak_bytes: int


class Hasher:
    """Hashes each header once for all the objects of a build."""

    def __init__(self) -> None:
        self.digest = cache(files.file_digest)
        self._finder = HeaderFinder()

    def changed(self, history: History) -> list[str]:
        return [path for path, digest in history.inputs.items() if self.digest(path) != digest]

    def finds_other_headers(self, history: History) -> bool:
        newcomers = self._finder.newcomers(history.search, history.inputs, history.source)
        return bool(newcomers or self._finder.vanished(history.search))


def load_history(slot: str | Path | None) -> History | None:
    return files.load_cached(Path(slot, "history.json"), History) if slot else None


def is_current(step: Step, config: Config, hasher: Hasher) -> bool:
    history = load_history(step.slot)
    return bool(
        history
        and step.reusable
        and not any(word in arg.text for arg in step.args for word in _UNTRACKED)
        and history.key == _key(step, config)
        and not hasher.changed(history)
        and not hasher.finds_other_headers(history)
        and files.file_digest(_kept(step)) == history.output
    )


def forget_key(step: Step) -> None:
    """From here on the step counts as not done, while its timings still help to schedule it."""
    if history := load_history(step.slot):
        files.save(
            Path(step.slot or "", "history.json"), structs.replace(history, key="", records=[])
        )


def run_or_reuse(step: Step, config: Config, depfile: str | None) -> Outcome:
    """For a build tool that has decided to run the step, and expects its output and `depfile`."""
    warnings = checked_command(step, config)[1] if step.is_cuda else []
    history = load_history(step.slot)
    if not history or not is_current(step, config, Hasher()):
        return run_step(step, config, depfile)
    with files.replacing(_output(step)) as scratch:
        shutil.copyfile(_kept(step), scratch)
    if depfile:
        listed = (path for path in history.inputs if path not in history.unlisted)
        write_depfile(Path(step.cwd, depfile), step.output or "", listed)
    return Outcome(warnings=warnings, records=history.records)


def run_step(step: Step, config: Config, depfile: str | None = None) -> Outcome:
    assert step.slot
    before = load_history(step.slot)
    Path(step.slot).mkdir(parents=True, exist_ok=True)
    forget_key(step)
    started, key = time.time(), _key(step, config)
    outcome = run_nvcc(step, config) if step.is_cuda else run_host(step, config, depfile)
    if outcome.status:
        return outcome
    stable = StablePaths(step.workspace, step.cwd)
    listed = [stable.path(path) for path in outcome.dependencies]
    unlisted = [os.path.join(step.cwd, path) for path in (*step.depends, *_unlisted_inputs(step))]
    inputs = digests_since([*listed, *map(stable.path, unlisted)], started)
    if not listed and step.source:  # nothing says what it read, so it can never be current
        inputs[step.source] = UNVERIFIED
    if step.reusable and _kept(step) != _output(step):
        shutil.copyfile(_output(step), _kept(step))
    source = stable.path(os.path.join(step.cwd, step.source)) if step.source else None
    folders = sorted(set(map(stable.path, outcome.search.folders)))
    search = structs.replace(outcome.search, folders=folders)
    seconds = expected = time.time() - started
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    if caches.is_cached(step):  # a hit, or a compile in sccache's server, shows too little of both
        expected = max(seconds, before.expected_seconds if before else 0)
        peak = max(peak, before.peak_bytes if before else capacity.FIRST_GUESS_BYTES)
    history = History(
        key=key,
        inputs=inputs,
        unlisted=[path for path in unlisted if path not in listed],
        compilers={name: toolkit.program_stamp(name) for name in _compilers(step)},
        source=source,
        search=with_passed_over(search, inputs, source, None, started),
        output=files.file_digest(_output(step)) or "",
        records=outcome.records,
        seconds=seconds,
        expected_seconds=expected,
        peak_bytes=peak,
    )
    files.save(Path(step.slot, "history.json"), history)
    return outcome


def _key(step: Step, config: Config) -> str:
    stable = StablePaths(step.workspace, step.cwd)
    stable.path(step.compiler)  # a wheel's headers are found through this link
    *own, host = _compilers(step)
    workspace = Path(step.workspace) if step.workspace else None
    nvcc = [toolkit.identify(name, host, workspace).fingerprint for name in own]
    hidden = hidden_inputs(cuda=step.is_cuda)
    argv = [stable.argument(arg.text) for arg in step.args]
    place = (
        step.cwd,
        config.root_folder,
        step.target,
        [stable.path(path) for path in step.depends],
    )
    return files.digest(_own_code(), nvcc, toolkit.program_stamp(host), argv, hidden, place)


def _compilers(step: Step) -> list[str]:
    """nvcc, if it is used, and then the host compiler."""
    if not step.is_cuda:
        return [step.compiler]
    return [step.compiler, parse_command(step.args, step.cwd).host_compiler]


@cache
def _own_code() -> list[str | None]:
    """Records are kept with the object, so another cudabuild must make its own."""
    return [files.file_digest(path) for path in sorted(PACKAGE.rglob("*.py"))]


def _unlisted_inputs(step: Step) -> list[str]:
    if step.is_cuda:
        return parse_command(step.args, step.cwd).unlisted_inputs(step.cwd)
    return host_inputs(step)


def _output(step: Step) -> Path:
    return Path(step.cwd, step.output or "")


def _kept(step: Step) -> Path:
    return Path(step.slot or "", _output(step).name)
