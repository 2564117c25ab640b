"""What Ninja runs for each step of a setuptools build."""

from pathlib import Path

from cudabuild._util import files, process
from cudabuild.compilers.nvcc import checked_command
from cudabuild.console import messages
from cudabuild.engine import reuse
from cudabuild.engine.ninja import Job


def main(argv: list[str]) -> int:
    messages.unwind_on_termination()
    process.end_with_parent()
    job = Path(argv[0])
    if status := messages.guarded(lambda: _run(job)):
        messages.guarded(lambda: _note_failure(job, status))
    return status


def _run(path: Path) -> int:
    job = files.load_cached(path, Job)
    assert job
    outcome = reuse.run_step(job.step, job.config)
    # The build showed these before it started anything.
    shown = checked_command(job.step, job.config)[1] if job.step.is_cuda else []
    outcome.warnings = [warning for warning in outcome.warnings if warning not in shown]
    return messages.relay(outcome)


def _note_failure(job: Path, status: int) -> int:
    files.save(job.with_suffix(".failed"), status)
    return status
