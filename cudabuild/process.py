"""The only module that starts programs. None of them outlives us."""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from cudabuild.errors import CudabuildError

_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None) if os.name == "posix" else None


class Finished(NamedTuple):
    status: int  # as a shell reports it: 128 + N after signal N
    stdout: str
    stderr: str

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


def which(name: str) -> str | None:
    """The program's absolute path. Links stay: ccache and clang++ act on their own name."""
    found = shutil.which(name)
    return os.path.abspath(found) if found else None


def end_with_parent() -> None:
    """Have the kernel send SIGTERM to this process when its parent dies, even by SIGKILL."""
    if prctl := getattr(_libc, "prctl", None):
        prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM))


def run(
    argv: Sequence[str],
    *,
    cwd: str | Path | None = None,
    env: Mapping[str, str] | None = None,
    capture: bool = True,
    timeout: float | None = None,
) -> Finished:
    """Run a program with `env` added to ours. Raises TimeoutError after `timeout` seconds."""
    pipe = subprocess.PIPE if capture else None
    try:
        child = subprocess.Popen(
            argv,
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdout=pipe,
            stderr=pipe,
            preexec_fn=end_with_parent,
        )
    except OSError as error:
        raise _cannot_start(argv[0], error) from error
    try:
        stdout, stderr = child.communicate(timeout=timeout)
    except subprocess.TimeoutExpired as error:
        # Not waited for: a process stuck inside the driver may never die.
        _signal_tree(child.pid, signal.SIGKILL)
        raise TimeoutError(argv[0]) from error
    except BaseException:
        _signal_tree(child.pid, signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(timeout=5)
        raise
    status = child.returncode if child.returncode >= 0 else 128 - child.returncode
    return Finished(status, os.fsdecode(stdout or b""), os.fsdecode(stderr or b""))


def become(argv: Sequence[str]) -> NoReturn:
    """Replace this process with the program."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(argv[0], list(argv))
    except OSError as error:
        raise _cannot_start(argv[0], error) from error


def _cannot_start(program: str, error: OSError) -> CudabuildError:
    return CudabuildError(
        f"cannot run {program}: {error.strerror}", "install it, or give its full path"
    )


def _signal_tree(pid: int, number: signal.Signals) -> None:
    """nvcc passes no signal on to cicc or ptxas, so reach every descendant ourselves."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    tree = [pid]
    for member in tree:
        tree += children.get(member, [])
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(member, number)
