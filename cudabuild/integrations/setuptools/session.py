"""One run of build_ext: its settings, its lock, and the objects that it has built."""

import contextlib
import glob
import os
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from cudabuild._util.errors import CudabuildError
from cudabuild.compilers.naming import Naming
from cudabuild.compilers.step import Step
from cudabuild.console import build, messages
from cudabuild.engine import ninja, reuse
from cudabuild.freshness.scripts import hash_scripts
from cudabuild.integrations.setuptools.planning import Plan
from cudabuild.report.model import Gap
from cudabuild.report.records import Record
from cudabuild.settings.config import Config
from cudabuild.settings.loading import ROOT_VARIABLE, Override, load_config, load_report_place

_SLOWEST_NAMED = 3


class Session:
    def __init__(self, config: Config, workspace: Path, jobs: int | None, force: bool) -> None:
        self.config, self.workspace = config, workspace
        self.turn = threading.Lock()  # a subclass may build extensions in threads
        self.status = 0  # the gate's
        self.gaps: list[Gap] = []
        self._jobs, self._force = jobs, force
        self._steps: dict[str | None, Step] = {}  # by slot
        self._fresh: set[str | None] = set()
        self._said: set[str] = set()
        self._timings: list[ninja.Timing] = []
        self._host_compiler = "g++"

    @contextlib.contextmanager
    def building(self, script: str | None, sources: Sequence[str]) -> Iterator[None]:
        config, started = self.config, time.monotonic()
        messages.warn(config.warnings)
        with self._locked(), _root_handed_down(config):
            # Under pip, the script's name is the build backend's.
            scripts = hash_scripts(["setup.py", "setup.cfg", *filter(None, [script])], config)
            globs = [config.glob_input(source) for source in sources if glob.has_magic(source)]
            scripts |= {name: config.input_digest(name) or "" for name in globs}
            recipe = config.recipe()
            record = build.Build(config, _owner())
            record.begin()
            try:
                yield
            except Exception as error:
                with contextlib.suppress(CudabuildError, OSError):  # the first error matters more
                    self._record_failure(record, error)
                raise
            report = record.end(
                self.records(list(self._steps.values())), self.gaps, scripts, recipe
            )
            self._summarise(time.monotonic() - started)
            self.status = build.conclude(report, config, self._host_compiler)

    def announce(self, plan: Plan) -> None:
        self._host_compiler = plan.cuda.toolkit.host_compiler
        notes = (
            plan.cuda.nvcc_choice,
            plan.cuda.arch_choice,
            *(f"warning: {w}" for w in plan.warnings),
        )
        for message in notes:
            if message not in self._said:
                self._said.add(message)
                messages.say(message)

    def compile(self, steps: Sequence[Step]) -> None:
        hasher = reuse.Hasher()
        unseen = [step for step in steps if self._steps.get(step.slot) != step]
        self._steps |= {step.slot: step for step in unseen}
        stale = [s for s in unseen if self._force or not reuse.is_current(s, self.config, hasher)]
        self._fresh |= {step.slot for step in unseen}
        self._fresh -= {step.slot for step in stale}
        if not stale:
            return
        for step in stale:
            reuse.forget_key(step)
        jobs = ninja.choose_jobs(stale, self.config, self._jobs)
        messages.say(
            f"running {len(stale)} of {len(steps)} steps, {jobs.number} at a time ({jobs.reason})"
        )
        try:
            self._timings += ninja.run_steps(stale, self.config, self.workspace / "ninja", jobs)
        finally:
            histories = ((step, reuse.load_history(step.slot)) for step in stale)
            self._fresh |= {step.slot for step, history in histories if history and history.key}
        assert all(step.slot in self._fresh for step in stale), "Ninja skipped a step"

    def records(self, steps: Sequence[Step]) -> list[Record]:
        histories = (reuse.load_history(step.slot) for step in steps if step.slot in self._fresh)
        return [record for history in histories if history for record in history.records]

    def _record_failure(self, record: build.Build, error: Exception) -> None:
        naming = Naming(self.config.root, Step(compiler="", args=[], cwd=os.getcwd()))
        cause = naming.text(str(error).partition("\n")[0])
        gaps = [Gap(reason=f"the build failed: {cause}", fix="fix that, and build again")]
        gaps += [
            Gap(reason="it was not compiled", source=naming.source(step.source), target=step.target)
            for step in self._steps.values()
            if step.is_cuda and step.source and step.slot not in self._fresh
        ]
        record.end(self.records(list(self._steps.values())), gaps)

    def _summarise(self, seconds: float) -> None:
        slowest = sorted(self._timings, reverse=True)[:_SLOWEST_NAMED]
        named = ", ".join(f"{timing.source} {timing.seconds:.1f} s" for timing in slowest)
        messages.say(
            f"built in {seconds:.1f} s; slowest: {named}" if named else "every object is up to date"
        )

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self.workspace.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.workspace / "lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            messages.say("waiting for another build of this tree")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


def config_for_a_build(options: Sequence[Override]) -> Config:
    with build.failing_on_bad_settings(_owner(), lambda: load_report_place(options)):
        return load_config(options)


def _owner() -> object:
    return "setuptools", os.getcwd()


@contextlib.contextmanager
def _root_handed_down(config: Config) -> Iterator[None]:
    inherited = ROOT_VARIABLE in os.environ
    os.environ.setdefault(ROOT_VARIABLE, config.root_folder)
    try:
        yield
    finally:
        if not inherited:
            del os.environ[ROOT_VARIABLE]
