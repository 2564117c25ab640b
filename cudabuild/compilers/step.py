"""One compiler call as data, and what came of it."""

from msgspec import Struct

from cudabuild.report.model import HeaderSearch
from cudabuild.report.records import Record
from cudabuild.settings.config import Arg


class Step(Struct, frozen=True, kw_only=True):
    compiler: str
    args: list[Arg]
    cwd: str
    is_cuda: bool = True
    target: str | None = None
    launcher: list[str] = []  # a compiler cache, or whatever else the project puts in front
    generated_dir: str | None = None  # a build folder whose path must stay out of reports
    threads: int = 1
    # For builds that we own: where to keep links and toolkit facts, and this object's history.
    workspace: str | None = None
    slot: str | None = None
    source: str | None = None
    output: str | None = None
    depends: list[str] = []  # inputs that the compiler does not list
    reusable: bool = True


class Outcome(Struct, kw_only=True):
    status: int = 0
    stdout: str = ""
    stderr: str = ""
    log: str = ""  # both streams, with the lines that we asked for ourselves
    warnings: list[str] = []
    advice: str | None = None  # on a failure
    records: list[Record] = []
    dependencies: list[str] = []
    search: HeaderSearch = HeaderSearch()
