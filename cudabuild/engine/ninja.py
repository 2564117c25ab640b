"""Have Ninja run the steps that are out of date, in parallel and with progress.

We decide what is out of date (see reuse.py), so the graph holds just those steps. Each one's
command names only a numbered job file, which keeps users' text out of Ninja and the shell.
"""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, structs

from cudabuild._util import files, process
from cudabuild._util.errors import CompileError, CudabuildError
from cudabuild._util.paths import launch_command
from cudabuild.compilers import diagnosis
from cudabuild.compilers.step import Step
from cudabuild.engine import capacity
from cudabuild.engine.reuse import History, load_history
from cudabuild.settings.config import Config

# Rough seconds, to order a first build: these headers dominate a file's compile time.
_HEAVY_HEADERS = {
    b"pybind11": 8.0,
    b"torch/": 30.0,
    b"cub/": 4.0,
    b"thrust/": 4.0,
    b"cutlass/": 15.0,
}


class Job(Struct):
    step: Step
    config: Config


class Timing(NamedTuple):
    seconds: float
    source: str


def choose_jobs(steps: Sequence[Step], config: Config, option: int | None) -> capacity.Jobs:
    histories = [load_history(step.slot) for step in steps]
    needs = (int(h.peak_bytes * 1.25) if h else capacity.FIRST_GUESS_BYTES for h in histories)
    return capacity.choose_jobs(option, config, max(*needs, 1 << 28))


def run_steps(
    steps: Sequence[Step], config: Config, folder: Path, jobs: capacity.Jobs
) -> list[Timing]:
    """Returns the slowest first. Ninja starts equal edges in the order of the file."""
    ordered = sorted(steps, key=lambda step: -_expected_seconds(step, load_history(step.slot)))
    worker = shlex.join(launch_command("console.worker"))
    lines = ["rule compile", f"  command = exec {_escaped(worker)} $in", "  description = $label"]
    for number, (step, threads) in enumerate(zip(ordered, threads_for(ordered, jobs), strict=True)):
        files.save(folder / f"{number}.job", Job(structs.replace(step, threads=threads), config))
        (folder / f"{number}.failed").unlink(missing_ok=True)
        label = _escaped(f"{step.source or 'device link'} ({step.target})")
        lines += [f"build step-{number}: compile {number}.job", f"  label = {label}"]
    files.write(folder / "build.ninja", "\n".join(lines) + "\n")
    argv = [_ninja(), "-j", str(jobs.number)]
    if process.run(argv, cwd=folder, capture=False).status:
        raise _failure(ordered, folder)
    histories = ((load_history(step.slot), step.source or "device link") for step in ordered)
    return sorted((Timing(h.seconds, source) for h, source in histories if h), reverse=True)


def threads_for(steps: Sequence[Step], jobs: capacity.Jobs) -> list[int]:
    """Spare jobs are shared out. The last steps get more, or cores would idle as others end."""
    cuda_steps = sum(step.is_cuda for step in steps)
    share = max((jobs.number - (len(steps) - cuda_steps)) // max(cuda_steps, 1), 1)
    last = min(jobs.number, len(steps))
    return [share] * (len(steps) - last) + [max(share, jobs.threads)] * last


def _failure(steps: Sequence[Step], folder: Path) -> CudabuildError:
    for number, step in enumerate(steps):
        if status := files.load_cached(folder / f"{number}.failed", int):
            what = f"compiling {step.source}" if step.source else "the device link"
            return CompileError(f"{what} failed; the compiler's messages are above", status=status)
    return CompileError(
        f"the build stopped without a compiler's message: {diagnosis.KILLED_ADVICE}"
    )


def _expected_seconds(step: Step, history: History | None) -> float:
    if history:
        return history.expected_seconds
    text = Path(step.cwd, step.source).read_bytes() if step.source else b""
    passes = 1 + sum(arg.text.startswith("-gencode") for arg in step.args)
    return passes * (
        1 + len(text) / 20_000 + sum(s for h, s in _HEAVY_HEADERS.items() if h in text)
    )


def _ninja() -> str:
    import ninja

    found = process.which(os.path.join(ninja.BIN_DIR, "ninja")) or process.which("ninja")
    if not found:
        raise CudabuildError("ninja was not found", "pip install --force-reinstall ninja")
    return found


def _escaped(text: str) -> str:
    return text.replace("$", "$$").replace("\n", " ").replace("\r", " ")
