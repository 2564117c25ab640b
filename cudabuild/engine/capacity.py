"""How many compiles this machine, or its container, can run at once."""

import contextlib
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from cudabuild._util.errors import CudabuildError
from cudabuild.settings.config import Config

# Assumed for a compile until one has been measured.
FIRST_GUESS_BYTES = 2 << 30
_VARIABLES = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL")
_MOST_THREADS = 4  # the host side, and a usual three archs


class Jobs(NamedTuple):
    number: int
    reason: str
    threads: int = 1  # that memory would hold for each job, if nobody set the number


def choose_jobs(
    option: int | None,
    config: Config,
    bytes_per_job: int,
    environ: Mapping[str, str] = os.environ,
    system: Path = Path("/"),
) -> Jobs:
    """What the user asks for stands; otherwise the tighter of the CPU and memory limits."""
    variable = next((name for name in _VARIABLES if environ.get(name, "").strip()), "")
    named = environ.get(variable, "").strip()
    if option:
        return Jobs(option, "-j")
    if config.settings.jobs and (config.is_override("jobs") or not named):
        return Jobs(config.settings.jobs, config.origins["jobs"])
    if named:
        if not re.fullmatch(r"[1-9][0-9]{0,5}", named):
            raise CudabuildError(f"{variable} is {named!r}", "give a whole number from 1 up")
        return Jobs(int(named), variable)
    cpus = min(_cpu_limits(system))
    by_memory = min((limit // bytes_per_job for limit in _memory_limits(system)), default=cpus)
    if by_memory < cpus:
        return Jobs(max(by_memory, 1), "memory")
    return Jobs(cpus, "CPUs", min(by_memory // cpus, _MOST_THREADS) if cpus > 1 else 1)


def _cpu_limits(system: Path) -> Iterator[int]:
    yield len(os.sched_getaffinity(0))
    for folder in _control_groups(system):
        quota = _numbers(folder / "cpu.max") or (
            _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        )
        if len(quota) == 2 and quota[0] > 0:
            yield math.ceil(quota[0] / quota[1])


def _memory_limits(system: Path) -> Iterator[int]:
    import psutil

    yield psutil.virtual_memory().available
    for folder in _control_groups(system):
        yield from _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")


def _control_groups(system: Path) -> Iterator[Path]:
    """Our groups and their ancestors, in versions 1 and 2: each one's limit applies."""
    for line in _text(system / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            yield system / "sys/fs/cgroup" / controllers / level


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"-?\d+", _text(path))]


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""
