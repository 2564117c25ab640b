"""One compile in stages, with the result that nvcc would give."""

import os
import platform
import re
from pathlib import Path
from typing import NamedTuple

from cudabuild._util import files, process
from cudabuild._util.context import PAST_THE_STAND_IN
from cudabuild._util.job_slots import StepSlots
from cudabuild.compilers.header_list import HeaderList
from cudabuild.compilers.stages.graph import Graph
from cudabuild.compilers.stages.plan import recognise
from cudabuild.compilers.stages.runner import Runner
from cudabuild.compilers.step import NvccStep, Span
from cudabuild.flags.host import untracked_flags
from cudabuild.flags.options import OUTPUTS, PHASES
from cudabuild.freshness.fingerprint import Fingerprint
from cudabuild.toolchain import toolkit, variables
from cudabuild.toolchain.trace import parse_trace

# What the other variables say is in the plan's commands.
_READ_BY_THE_PARTS = {*variables.FOR_NVCC, variables.BUILD_DATE} - set(variables.FLAG_VARIABLES)
_FIRST_WITH_SEED = (12, 9)
# nvcc does their work itself, outside its plan.
_NVCCS_OWN = (*OUTPUTS, "-v", "-odir", "-MMD", "-clean", "-dryrun", "-idp", "-ddp", "-dp")
_ONLY_EXEC = re.compile(rb'exec [^\n;&|<>`$]*"\$@"[^\n;&|<>`$]*')


class Staged(NamedTuple):
    finished: process.Finished
    spans: list[Span]
    notes: list[str]
    fatbin: str
    failed_on_device: bool


def ask_for_plan(step: NvccStep, argv: list[str], folder: str) -> process.Finished:
    """`argv` is the whole nvcc command."""
    command = step.command
    Path(command.cwd, folder).mkdir(parents=True, exist_ok=True)
    seeding = [f"-frandom-seed={seed}"] if (seed := _seed(step, folder)) else []
    asking = [*argv, *seeding, "--dryrun", "--keep", "--keep-dir", folder]
    return process.run(asking, cwd=command.cwd, env=PAST_THE_STAND_IN)


def compile_in_stages(
    step: NvccStep, printed: str, folder: str, header_list: HeaderList, slots: StepSlots
) -> Staged:
    """`printed` is nvcc's plan. Raises Unrecognised before any stage has run."""
    command = step.command
    if seed := _seed(step, folder):  # the host compiler would note it in the debug information
        printed = printed.replace(f' -frandom-seed="{seed}"', "")
    plan = recognise(printed, folder)
    env = parse_trace(printed.split("\n")).variables | PAST_THE_STAND_IN
    env |= variables.growing_in_large_steps()
    runner = Runner(step, folder, env, _tools(step))
    nvccs_own = "".join(f"{line}\n" for line in printed.split("\n") if line.startswith("nvcc "))
    runner.said[-1] = process.Finished(0, "", nvccs_own)
    graph = Graph(plan, runner, slots, step.toolkit().release, device_only=step.device_only)
    output = command.last("-o") or f"{Path(command.inputs[0]).stem}.o"
    depfile = header_list.depfile or ""
    graph.run(lambda: graph.preprocessing.conclude(command, depfile, output, header_list.lookups))
    whole = None if step.device_only else graph.host.why_whole()
    notes = [f"the host compiler always runs, because {whole}"] if whole else []
    failed = min((at for at, done in runner.said.items() if done.status), default=None)
    on_device = failed not in (plan.preprocess.position, plan.cudafe.position, plan.host.position)
    fatbin = os.path.join(command.cwd, plan.fatbin)
    return Staged(runner.as_nvcc_ends(), runner.spans, notes, fatbin, on_device)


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


def why_not_in_stages(step: NvccStep, folder: str) -> str | None:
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
