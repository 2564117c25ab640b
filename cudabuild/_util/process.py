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

from cudabuild._util.errors import CudabuildError

_PR_SET_PDEATHSIG = 1
# nvcc passes no signal on to cicc or ptxas, and a SIGKILL gives us no chance to. This shell leads
# the compiler's process group, and ends all of it when the compiler ends or when we do.
_GUARD = (
    "/bin/sh",
    "-c",
    'trap "trap - TERM; kill 0" TERM; exec 3<&0; "$@" <&3 3<&- & wait $! 2>/dev/null; '
    'status=$?; trap "" TERM; kill 0; exit $status',
    "sh",
)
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
    """Run a program with `env` added to ours. Raises TimeoutError after `timeout` seconds.

    A timeout needs `capture`.
    """
    pipe = subprocess.PIPE if capture else None
    program = os.path.join(cwd or ".", argv[0]) if "/" in argv[0] else argv[0]
    if not shutil.which(program, path=(env or {}).get("PATH")):
        raise _cannot_start(argv[0], "it is not a program")
    try:
        child = subprocess.Popen(
            [*_GUARD, *argv] if capture else argv,
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdout=pipe,
            stderr=pipe,
            process_group=0 if capture else None,  # the terminal stays with an interactive one
            preexec_fn=end_with_parent,
        )
    except OSError as error:
        raise _cannot_start(argv[0], error.strerror) from error
    try:
        stdout, stderr = child.communicate(timeout=timeout)
    except subprocess.TimeoutExpired as error:
        # Not waited for: a process stuck inside the driver may never die.
        os.killpg(child.pid, signal.SIGKILL)
        raise TimeoutError(argv[0]) from error
    except BaseException:
        child.terminate()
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
        raise _cannot_start(argv[0], error.strerror) from error


def _cannot_start(program: str, reason: str | None) -> CudabuildError:
    return CudabuildError(f"cannot run {program}: {reason}", "install it, or give its full path")
