"""The errors that we expect. Anything else is a bug, and keeps its traceback."""

from typing import NamedTuple


class Advice(NamedTuple):
    cause: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.cause}\n  fix: {self.fix}" if self.fix else self.cause


class CudabuildError(Exception):
    """Bad input or a broken environment: what went wrong, and how to put it right."""

    exit_status = 2

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(str(Advice(cause, fix)))
        self.cause, self.fix = cause, fix


class PolicyError(CudabuildError):
    """The flags break a rule that is set to "error"."""


class CompileError(CudabuildError):
    """A compiler failed. `log` is its output."""

    def __init__(self, cause: str, fix: str = "", *, log: str = "", status: int = 1) -> None:
        super().__init__(cause, fix)
        self.log = log
        self.exit_status = status


class SpillWarning(UserWarning):
    """A kernel of a loaded module spills registers."""


def as_expected(error: CudabuildError | OSError) -> CudabuildError:
    if isinstance(error, CudabuildError):
        return error
    where = f"{error.filename}: " if error.filename else ""
    fix = "check the path, its permissions and the free space"
    return CudabuildError(f"{where}{error.strerror or error}", fix)
