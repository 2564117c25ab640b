"""One compile in stages, with the result that nvcc would give."""

import contextlib
import os
import platform
import re
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cudabuild._util import files, process
from cudabuild._util.context import PAST_THE_STAND_IN
from cudabuild._util.job_slots import StepSlots
from cudabuild._util.machine import free_memory
from cudabuild.compilers.header_list import HeaderList
from cudabuild.compilers.stages.host_side import HostSide
from cudabuild.compilers.stages.plan import Device, Stage, StagePlan, Unrecognised, recognise
from cudabuild.compilers.stages.runner import Preprocessing, Runner, StageFailed
from cudabuild.compilers.step import NvccStep, Span
from cudabuild.flags import additions
from cudabuild.flags.host import untracked_flags
from cudabuild.flags.options import OUTPUTS, PHASES
from cudabuild.freshness.fingerprint import Fingerprint
from cudabuild.toolchain import toolkit, variables
from cudabuild.toolchain.trace import Trace, parse_trace, words_of

# What the other variables say is in the plan's commands.
_READ_BY_THE_PARTS = {*variables.FOR_NVCC, variables.BUILD_DATE} - set(variables.FLAG_VARIABLES)
_FIRST_WITH_SEED = (12, 9)
# nvcc does their work itself, outside its plan.
_NVCCS_OWN = (*OUTPUTS, "-v", "-odir", "-MMD", "-clean", "-dryrun", "-idp", "-ddp", "-dp")
_ONLY_EXEC = re.compile(rb'exec [^\n;&|<>`$]*"\$@"[^\n;&|<>`$]*')
# The host compiler is usually the longest, so what it waits for goes first, in every source.
_FRONT_RANK, _HOST_RANK, _DEVICE_RANK, _PTXAS_RANK = range(4)
# The releases whose machine code we have compared with and without the split.
_SPLITS_ALIKE = ((12, 9), (13, 5))
_WORTH_SPLITTING_BYTES = 1 << 20
_MOST_THREADS = 8
_MEMORY_FOR_EACH_PTX_BYTE = 100
_DEBUG_FLAGS = {"-g", "--device-debug", "--generate-line-info", "-lineinfo"}
_NOT_SPLIT = re.compile(r"--?(?:split-compile|g$|device-debug|optf|options-file)")
_SOURCE_FILE = re.compile(rb'^\s*\.file\s+\d+\s+"(.*)"', re.MULTILINE)


class Staged(NamedTuple):
    finished: process.Finished
    spans: list[Span]
    notes: list[str]
    fatbin: str
    failed_on_device: bool


class Stages:
    """Of a step that has a folder for them. `argv` is its nvcc command, without --threads."""

    def __init__(self, step: NvccStep, argv: list[str], slots: StepSlots) -> None:
        self._step, self._argv, self._slots = step, argv, slots
        self._folder = os.path.relpath(step.stages or ".", step.command.cwd)
        self._plans: dict[tuple[str, ...], process.Finished] = {}  # by the flags that we add
        self._why_not = _why_not_in_stages(step, self._folder)

    def trace(self, for_depfile: list[str]) -> Trace | None:
        """The plan for stages has all that the plain one has, so one dry run can serve for both."""
        if self._why_not:
            return None
        injected = additions.figure_flags(self._step.command, assembles=True, links=False)
        plan = self._ask_for_plan([*injected, *for_depfile])
        trace = parse_trace(plan.output.splitlines())
        for assembly in trace.assemblies:
            for flag in (flag.removeprefix("-Xptxas=") for flag in injected):
                if flag in assembly.options:
                    assembly.options.remove(flag)
        return trace if trace.assemblies and not plan.status else None

    def compile(self, added: list[str], header_list: HeaderList) -> Staged:
        """Raises Unrecognised before any stage has run."""
        if self._why_not:
            raise Unrecognised(self._why_not)
        step, command, folder = self._step, self._step.command, self._folder
        printed = self._ask_for_plan(added).stderr
        if seed := _seed(step, folder):  # the host compiler would note it in the debug information
            printed = printed.replace(f' -frandom-seed="{seed}"', "")
        plan = recognise(printed, folder)
        env = parse_trace(printed.split("\n")).variables | PAST_THE_STAND_IN
        env |= variables.growing_in_large_steps()
        runner = Runner(step, folder, env, _tools(step))
        nvccs_own = "".join(f"{line}\n" for line in printed.split("\n") if line.startswith("nvcc "))
        runner.said[-1] = process.Finished(0, "", nvccs_own)
        graph = _Graph(step, plan, runner, self._slots)
        output = command.last("-o") or f"{Path(command.inputs[0]).stem}.o"
        depfile = header_list.depfile or ""
        graph.run(
            lambda: graph.preprocessing.conclude(command, depfile, output, header_list.lookups)
        )
        whole = None if step.device_only else graph.host.why_whole()
        notes = [f"the host compiler always runs, because {whole}"] if whole else []
        failed = min((at for at, done in runner.said.items() if done.status), default=None)
        host_side = (plan.preprocess, plan.cudafe, plan.host)
        on_device = failed not in {stage.position for stage in host_side}
        fatbin = os.path.join(command.cwd, plan.fatbin)
        return Staged(runner.as_nvcc_ends(), runner.spans, notes, fatbin, on_device)

    def _ask_for_plan(self, added: list[str]) -> process.Finished:
        if (key := tuple(added)) not in self._plans:
            cwd, folder = self._step.command.cwd, self._folder
            Path(cwd, folder).mkdir(parents=True, exist_ok=True)
            seeding = [f"-frandom-seed={seed}"] if (seed := _seed(self._step, folder)) else []
            asking = [*self._argv, *added, *seeding, "--dryrun", "--keep", "--keep-dir", folder]
            self._plans[key] = process.run(asking, cwd=cwd, env=PAST_THE_STAND_IN)
        return self._plans[key]


def _seed(step: NvccStep, folder: str) -> str | None:
    """Without one, a source that defines no external name gets a random module id on each run.

    Objects that share a module must not share an id, so it differs with the output and the macros.
    """
    command = step.command
    if step.toolkit().release < _FIRST_WITH_SEED or command.find("-frandom-seed"):
        return None
    macros = [flag.words for flag in command.find("-D", "-U", "-include")]
    return files.digest(folder, macros)


def _tools(step: NvccStep) -> Fingerprint:
    command, host = step.command, step.command.host_compiler
    is_native = any(word.endswith("=native") for word in command.host_words)
    return Fingerprint(
        toolkit=step.toolkit().fingerprint,
        programs={host: toolkit.program_stamp(host)},
        environment=variables.values(_READ_BY_THE_PARTS),
        settings={
            "the folder": files.digest(command.cwd),
            "the machine": platform.node() if is_native else "",
        },
    )


def _why_not_in_stages(step: NvccStep, folder: str) -> str | None:
    """The compiles that only nvcc itself can be trusted with."""
    command = step.command
    if step.launcher:
        return f"the launcher {Path(step.launcher[0]).name} must see the whole compile"
    phases = {flag.name for flag in command.find(*PHASES)}
    if len(command.inputs) != 1 or not phases or not phases <= {"-c", "-dc", "-dw"}:
        return "the call does not compile one source to an object"
    if own := [flag.spelling for flag in command.find(*_NVCCS_OWN)] + untracked_flags(
        command.host_words
    ):
        return f"it has {own[0]}"
    if command.find("-MD") and not command.find("-MF"):
        return "it has -MD without -MF"
    if re.search(r'[$`"\\\n,]', folder):
        return f"nvcc cannot take the folder {folder}"
    if _does_more_than_call_nvcc(process.which(step.compiler) or step.compiler):
        return f"{step.compiler} is a script that does more than call nvcc"
    return None


def _does_more_than_call_nvcc(path: str) -> bool:
    """Its plan would show the flags that it adds, but not its variables or its other work."""
    with open(path, "rb") as stream:
        start = stream.read(4096)
    lines = [line.strip() for line in start.splitlines() if line.strip()[:1] not in (b"", b"#")]
    return start.startswith(b"#!") and not (len(lines) == 1 and _ONLY_EXEC.fullmatch(lines[0]))


class _Graph:
    """The order of the stages: each starts as soon as its inputs and a job slot are there."""

    def __init__(self, step: NvccStep, plan: StagePlan, runner: Runner, slots: StepSlots) -> None:
        self._plan, self._runner, self._slots = plan, runner, slots
        self._release, self._device_only = step.toolkit().release, step.device_only
        for_host = [] if step.device_only else [plan.preprocess]
        self.preprocessing = Preprocessing(
            [*for_host, *(d.preprocess for d in plan.devices)], runner
        )
        self.host = HostSide(plan, runner)
        self._hosts_id: bytes | None = None
        self._needs_hosts_id: set[str] = set()  # by cicc's stage
        # It is there if the two sides of this source made different module ids the last time.
        self._disagreed = runner.path(f"{plan.folder}/ids-differ")

    def run(self, once_preprocessed: Callable[[], None]) -> None:
        """A stage that fails leaves its messages and its status with the runner."""
        plan, group = self._plan, process.current_group()
        with ThreadPoolExecutor(3 + sum(2 + len(d.ptxas) for d in plan.devices)) as pool:

            def start(work: Callable[[], object], *after: "Future[object]") -> "Future[object]":
                def in_turn() -> object:
                    for earlier in after:
                        earlier.result()
                    return work()

                return pool.submit(group.call, in_turn)

            try:
                front, tasks = start(self._host_front), []
                fronts = [front]
                for device in sorted(plan.devices, key=lambda d: d is not plan.last_device):
                    fronts.append(start(partial(self._device_front, device)))
                    settled = start(partial(self._settle, device), front, fronts[-1])
                    tasks += [
                        settled,
                        *(start(partial(self._assemble, s), settled) for s in device.ptxas),
                    ]
                    if device is plan.last_device and not self._device_only:
                        tasks.append(start(self._host_compiler, settled))
                tasks.append(start(once_preprocessed, *fronts))
                failures = [error for task in (*fronts, *tasks) if (error := task.exception())]
            except BaseException:
                group.stop()
                raise
        if self._needs_hosts_id:
            self._disagreed.touch()
        if bug := next((error for error in failures if not isinstance(error, StageFailed)), None):
            raise bug
        with contextlib.suppress(StageFailed):
            if not failures:
                self._finish()

    def _host_front(self) -> None:
        if self._device_only:
            return
        with self._slots.take(_FRONT_RANK):
            self.preprocessing.update(self._plan.preprocess)
            self._runner.update(self._plan.cudafe)
        self._hosts_id = self._runner.path(self._plan.module_id).read_bytes()

    def _device_front(self, device: Device) -> None:
        """The names of static and anonymous things hold a module id that both sides must share.

        Each side can make it, and they nearly always agree, so cicc does not wait for cudafe++.
        """
        with self._slots.take(_FRONT_RANK if device is self._plan.last_device else _DEVICE_RANK):
            self.preprocessing.update(device.preprocess)
            if self._disagreed.exists() and not self._device_only:
                self._needs_hosts_id.add(device.cicc.name)
                return
            with contextlib.suppress(TimeoutError):
                self._runner.update(device.cicc, give_up=partial(self._has_another_id, device))

    def _settle(self, device: Device) -> None:
        if device.cicc.name in self._needs_hosts_id or self._has_another_id(device):
            self._needs_hosts_id.add(device.cicc.name)
            with self._slots.take(_FRONT_RANK):
                self._runner.update(device.cicc_as_planned)

    def _has_another_id(self, device: Device) -> bool:
        """cicc writes its id once it has parsed the source, long before it ends."""
        own = self._runner.path(device.module_id)
        return (
            bool(self._hosts_id) and own.exists() and own.read_bytes() not in (b"", self._hosts_id)
        )

    def _assemble(self, stage: Stage) -> None:
        with self._slots.take(_PTXAS_RANK):
            self._run_ptxas(stage)

    def _run_ptxas(self, stage: Stage) -> None:
        """It splits a large file over idle cores."""
        runner = self._runner
        words, ptx = words_of(stage.text), runner.path(stage.inputs[0])
        settings = {}
        if _DEBUG_FLAGS.intersection(words):  # line tables hold each source's time and size
            paths = (
                runner.path(os.fsdecode(name)) for name in _SOURCE_FILE.findall(ptx.read_bytes())
            )
            stats = (path.stat() for path in paths if path.exists())
            settings["its sources"] = files.digest([(s.st_mtime_ns, s.st_size) for s in stats])
        size = ptx.stat().st_size
        is_compared = _SPLITS_ALIKE[0] <= self._release <= _SPLITS_ALIKE[1]
        if size < _WORTH_SPLITTING_BYTES or not is_compared or any(map(_NOT_SPLIT.match, words)):
            runner.update(stage, settings=settings)
            return
        # A split takes about twice the memory.
        fits = free_memory() > size * _MEMORY_FOR_EACH_PTX_BYTE
        threads = min(self._slots.threads(), _MOST_THREADS) if fits else 1

        def forget_the_number() -> None:
            """A cubin notes ptxas's flags, and its bytes must not depend on the machine's cores."""
            for cubin in map(runner.path, stage.outputs):
                noted = f"-split-compile {threads} ".encode()
                cubin.write_bytes(cubin.read_bytes().replace(noted, b"-split-compile 0 "))

        spare = f" --split-compile {threads}"
        runner.update(stage, spare=spare, settings=settings, finish=forget_the_number)

    def _host_compiler(self) -> None:
        with self._slots.take(_HOST_RANK):
            self.host.compile_to_assembly()

    def _finish(self) -> None:
        with self._slots.take(_FRONT_RANK):
            self._runner.run(self._plan.fatbinary)
            if not self._device_only:
                self.host.finish()
