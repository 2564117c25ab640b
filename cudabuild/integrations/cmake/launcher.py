"""CMake's compiler launcher: WORKSPACE TARGET MODE COMPILER, then the final command."""

import os
from pathlib import Path

from cudabuild._util import process
from cudabuild._util.argv import split_invocation, word_after
from cudabuild.compilers import caches
from cudabuild.compilers.step import Step
from cudabuild.console import messages
from cudabuild.engine import reuse
from cudabuild.flags import additions
from cudabuild.flags.command import parse_command
from cudabuild.flags.options import ARCH_OPTIONS
from cudabuild.freshness.dependencies import add_to_depfile
from cudabuild.integrations.cmake import response_files
from cudabuild.integrations.cmake.project import Workspace
from cudabuild.settings.config import Arg, Config, args_from
from cudabuild.toolchain.discovery import real_nvcc

ORIGIN = "CMake's command for {}: CMAKE_CUDA_FLAGS, or the options of it or of a target it links"


def main(argv: list[str]) -> int:
    messages.unwind_on_termination()
    return messages.guarded(
        lambda: _compile(Workspace(argv[0]), argv[1], argv[2].split(","), argv[3], argv[4:])
    )


def _compile(
    workspace: Workspace, target: str, mode: list[str], compiler: str, command: list[str]
) -> int:
    project = workspace.project()
    config = project.config()
    position = next((i for i, word in enumerate(command) if _same_program(word, compiler)), 0)
    # With CXX="ccache g++", CMake takes ccache for the compiler.
    in_front, program, flags = split_invocation(command[position:])
    launcher = [*command[:position], *in_front] or caches.configured_launcher(config)
    words = response_files.opened(flags)
    is_cuda = "cuda" in mode
    if is_cuda:
        args = _nvcc_args(args_from(ORIGIN.format(target), *words), mode, config)
    else:
        args = args_from(target, *words, *additions.host_settings_flags(config))
    output, source = word_after(words, "-o"), word_after(words, "-c") or word_after(words, "-dc")
    depfile = word_after(words, "-MF")
    if not output or not (is_cuda or launcher or "reuse" in mode):
        argv = [*launcher, program, *(arg.text for arg in args)]
        return process.run(argv, capture=False).status or _depend_on_stamp(depfile, workspace)
    step = Step(
        compiler=real_nvcc(program) if is_cuda else program,
        args=args,
        cwd=os.getcwd(),
        is_cuda=is_cuda,
        target=target,
        launcher=launcher,
        generated_dir=project.binary_dir,
        workspace=str(workspace.path),
        slot=str(workspace.slot(output, config)),
        source=source,
        output=output,
        reusable="reuse" in mode,
    )
    status = messages.relay(reuse.run_or_reuse(step, config, depfile))
    return status or _depend_on_stamp(depfile, workspace)


def _depend_on_stamp(depfile: str | None, workspace: Workspace) -> int:
    """Through the header list, which reaches every object however its source joined the target."""
    if depfile and os.path.exists(depfile):
        add_to_depfile(Path(depfile), str(workspace.stamp))
    return 0


def _nvcc_args(args: list[Arg], mode: list[str], config: Config) -> list[Arg]:
    ours = additions.nvcc_settings_args(config)
    if config.is_override("archs"):  # they replaced the project's own when the tree was configured
        ours = parse_command(ours, environ={}).without(*ARCH_OPTIONS)
    args = [*args, *ours]
    standard = additions.standard_of(config.settings.cxx_flags)
    named = (
        flag for flag in parse_command(args).find("-std") if flag.words != (additions.STANDARD,)
    )
    if standard != additions.STANDARD and not any(named):
        args = [*parse_command(args).without("-std"), Arg(standard, "cxx-flags")]
    return additions.as_lto(parse_command(args)) if "lto" in mode else args


def _same_program(word: str, compiler: str) -> bool:
    return not word.startswith("-") and os.path.abspath(word) == os.path.abspath(compiler)
