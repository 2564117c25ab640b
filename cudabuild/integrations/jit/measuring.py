"""Compile the saved kernels from today's source, for every arch, with no GPU."""

import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cudabuild._util import files, git, process
from cudabuild._util.paths import some_of
from cudabuild._util.user_cache import holding_lock
from cudabuild.console import messages
from cudabuild.engine import capacity
from cudabuild.engine.reporting import current_report
from cudabuild.integrations.jit.hooks import replay
from cudabuild.integrations.jit.recording import Spool, spooling
from cudabuild.measure.occupancy import MULTIPROCESSORS
from cudabuild.records import runtime, saved_kernels
from cudabuild.records.saved_kernels import FILE, SAVE_AGAIN, SavedKernel
from cudabuild.render import cells
from cudabuild.report.model import Gap
from cudabuild.report.storage import ReportFolder
from cudabuild.settings.config import Config
from cudabuild.settings.loading import load_config
from cudabuild.toolchain.arch_choice import choose_archs
from cudabuild.toolchain.archs import gpu_numbers
from cudabuild.toolchain.toolkit import Compiler

# They bring their own compilers, so no nvcc limits the archs.
_THEIR_COMPILER = Compiler(
    name="Triton or CuPy", version="13.0", gpu_codes=[n for n in MULTIPROCESSORS if n >= 70]
)
_TRITON_KERNEL = re.compile(r"^@(?:triton\.)?jit\b.*\n(?:[@ )].*\n)*?def (\w+)", re.MULTILINE)
_WORKER = "from _cudabuild_hooks import replay; replay.work()"


def main(argv: list[str]) -> int:
    """A kernel that does not compile is a gap in the report, and no failure of the command."""
    return messages.guarded(lambda: _measure(load_config()))


def _measure(config: Config) -> int:
    inputs = {FILE: files.file_digest(config.root / FILE) or ""}
    kernels, started = saved_kernels.load(config.root), time.monotonic()
    messages.warn(_not_saved(kernels, config.root))
    kernels = [kernel for kernel in kernels if (config.root / kernel.source).exists()]
    capabilities = _capabilities(kernels, config)
    tasks = [
        (number, tuned_for, capability)
        for number, kernel in enumerate(kernels)
        for tuned_for in sorted({launch.tuned_for or launch.variant for launch in kernel.launches})
        for capability in capabilities
    ]
    variants = cells.count(sum(len(kernel.launches) for kernel in kernels), "saved variant")
    messages.say(f"compiling {variants} for {' '.join(map(str, capabilities))}")
    with spooling(config, replay=True) as spool:
        files.save(spool.folder / replay.TASKS, {"kernels": kernels, "tasks": tasks})
        last_words = _run_workers(spool, len(tasks), config)
        crashes = [
            Gap(
                reason=f"the compile of {kernels[number].name} for sm_{capability} crashed",
                fix=f"see whether the compiler supports that arch; it said: {last_words}",
                source=kernels[number].source,
            )
            for task, (number, _, capability) in enumerate(tasks)
            if not (spool.folder / f"{task}{replay.DONE}").exists()
        ]
        run = runtime.run_of(os.urandom(8).hex(), ["measure"], {})
        gaps = spool.publish(config, run, inputs=inputs, gaps=crashes)
        compiled = cells.count(len(spool.kernels), "kernel")
    folder = ReportFolder(config.report_dir)
    with holding_lock(folder.journal):
        folder.write_report(current_report(config))
    messages.warn(sorted({f"{gap}\n  fix: {gap.fix}" for gap in gaps}))
    messages.say(f"compiled {compiled} in {time.monotonic() - started:.0f} s")
    return 0


def _capabilities(kernels: Sequence[SavedKernel], config: Config) -> list[int]:
    """Where no archs are set, the supported GPUs, or else those that the kernels were saved on."""
    usual = gpu_numbers(config.settings.gpus or [], "gpus")
    usual = usual or sorted({number for kernel in kernels for number in kernel.saved_on})
    choice = choose_archs(config, _THEIR_COMPILER, local_gpus=lambda _: usual)
    return sorted({arch.number for arch in choice.archs})


def _run_workers(spool: Spool, tasks: int, config: Config) -> str:
    """Each takes tasks until none is left. Returns the last line of one that crashed."""
    last_words, crew = ["nothing"], process.Crew()

    def claimed() -> int:
        return len(list(spool.folder.glob(f"*{replay.CLAIMED}")))

    def work() -> None:
        while (before := claimed()) < tasks:
            argv = [sys.executable, "-P", "-c", _WORKER]
            done = process.run(argv, cwd=config.root, env=spool.environment())
            last_words.extend(done.output.strip().splitlines()[-1:] if done.status else ())
            if claimed() == before:
                return

    jobs = capacity.choose_jobs(None, config, capacity.FIRST_GUESS_BYTES).number
    with ThreadPoolExecutor(jobs) as pool:
        try:
            for future in [pool.submit(crew.call, work) for _ in range(min(jobs, tasks))]:
                future.result()
        finally:
            crew.stop()
    return last_words[-1]


def _not_saved(kernels: Sequence[SavedKernel], root: Path) -> Iterator[str]:
    """A Triton function that its own file launches is a kernel."""
    saved = {(kernel.source, kernel.name) for kernel in kernels}
    paths = {*git.tracked_files(root), *(str(root / kernel.source) for kernel in kernels)}
    missing = []
    for path in sorted(p for p in paths if p.endswith(".py") and os.path.isfile(p)):
        text, source = Path(path).read_text(errors="replace"), os.path.relpath(path, root)
        for name in _TRITON_KERNEL.findall(text) if not source.startswith("../") else ():
            if (source, name) not in saved and re.search(rf"\b{name}\[", text):
                missing.append(f"{name} in {source}")
    if missing:
        yield f"{FILE} lacks {some_of(missing)}, so the gate does not see it\n  fix: {SAVE_AGAIN}"
