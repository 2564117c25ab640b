"""What Ninja runs for each step of a setuptools build."""

from pathlib import Path

from cudabuild import files, process
from cudabuild.compile import reuse
from cudabuild.compile.ninja import Job
from cudabuild.compile.nvcc import checked_command
from cudabuild.frontend import console


def main(argv: list[str]) -> int:
    console.unwind_on_termination()
    process.end_with_parent()
    job = Path(argv[0])
    if status := console.guarded(lambda: _run(job)):
        console.guarded(lambda: _note_failure(job, status))
    return status


def _run(path: Path) -> int:
    job = files.load_cached(path, Job)
    assert job
    outcome = reuse.run_step(job.step, job.config)
    # The build showed these before it started anything.
    shown = checked_command(job.step, job.config)[1] if job.step.is_cuda else []
    outcome.warnings = [warning for warning in outcome.warnings if warning not in shown]
    return console.relay(outcome)


def _note_failure(job: Path, status: int) -> int:
    files.save(job.with_suffix(".failed"), status)
    return status
