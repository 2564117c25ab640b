"""The compiles that only nvcc itself can be trusted with."""

import re
from pathlib import Path

from cudabuild._util import process
from cudabuild.compilers.step import NvccStep
from cudabuild.flags.host import untracked_flags
from cudabuild.flags.options import OUTPUTS, PHASES

# nvcc does their work itself, outside its plan.
_NVCCS_OWN = (*OUTPUTS, "-v", "-odir", "-MMD", "-clean", "-dryrun", "-idp", "-ddp", "-dp")
_ONLY_EXEC = re.compile(rb'exec [^\n;&|<>`$]*"\$@"[^\n;&|<>`$]*')


def why_not_in_stages(step: NvccStep, folder: str) -> str | None:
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
