"""Which lines of a log are errors, and which of them comes first."""

import re
from collections.abc import Iterable
from typing import Literal

Kind = Literal["compile", "link", "program", "other", "stop"]

# "stop" is a build tool that gives up. Its line never holds the cause, so it comes last.
_MOST_TELLING_FIRST: tuple[Kind, ...] = ("compile", "link", "program", "other", "stop")
# A line is of the first kind that it fits.
_PATTERNS: dict[Kind, str] = {
    "stop": r"""
        \berrors?\ detected\ in\ the\ compilation | \bFAILED:\ | \bBuild\ FAILED | \berror\ MSB\d+
        | \bninja:\ (?:build\ stopped|error|fatal) | make(?:\[\d+\])?:\ \*\*\*
        | \berror:\ (?:command\ .*failed|subprocess-exited-with-error|metadata-generation-failed)
        | \bFailed\ (?:building|to\ build)\  | \bCould\ not\ build\ wheels | \bCommand\ errored\ out
        | \bCommand\ '\['[^']*(?:ninja|make|cc|\+\+)' | \b(?:Link|Compile)Error:\ (?:command|C\+\+)
        | \bError\ (?:compiling\ objects\ for|building)\ extension | \bConfiguring\ incomplete
    """,
    "link": r"""
        \b(?:collect2|ld|ld\.\w+|mold):\ (?:fatal\ )?error: | \bld(?:\.\w+)?:\ cannot\ find\b
        | \bundefined\ reference\ to\b | \bmultiple\ definition\ of\b | \berror\ LNK\d+
        | \bnvlink\ (?:error|fatal)\ ?: | \berror:\ linker\ command\ failed
    """,
    "compile": r"""
        \b(?:ptxas|nvcc|fatbinary)\ (?:error|fatal)\ ?: | \bline\ \d+;\ (?:error|fatal)\ ?:
        | (?:\(\d+(?:,\d+)?\)|[^\s\d:]:\d+(?::\d+)?)\ ?:
            \ (?:fatal\ |catastrophic\ |internal\ compiler\ )?error\b(?!\ MSB)
        | \b(?:cc1plus|[cg]\+\+|gcc|clang\+*|nvrtc):\ (?:fatal\ |internal\ compiler\ )?error:
        | \bCMake\ Error\b | \bcudabuild:\ error:
    """,
    "program": r"""
        (?<![\w'"])(?<!except\ )(?:[A-Z]\w*)?(?:Error|Exception)(?<!\ Error):(?!:)
        | \bOutOfResources: | \bCUDA\ error\b | \bFatal\ Python\ error: | \bterminate\ called\b
        | \bSegmentation\ fault\b | \bcore\ dumped\b | \bKilled$ | \bsymbol\ lookup\ error:
        | \berror\ while\ loading\ shared\ libraries:
    """,
    "other": r"\b(?:error|Error|ERROR)\ ?:(?!:) | \bcommand\ not\ found$ | :\ not\ found$",
}
_WARNING = (
    r"Warning:|\bwarning(?: [#C][\w-]+)? ?:|\bWARN(?:ING)?\b|\bwarn\(|(?:^|: )W \w+/|^W\d{4} "
)
_COMPILER_ERROR = r"\berror(?: C\d+)? ?:"
_LONGEST_SHOWN = 300


def is_warning(line: str) -> bool:
    """Many packages catch an error and print it as a warning."""
    warning = re.search(_WARNING, line)
    return bool(warning and not re.search(_COMPILER_ERROR, line[: warning.start()]))


class FirstErrors:
    """The first error of each kind in a log."""

    def __init__(self, lines: Iterable[str] = ()) -> None:
        self.lines: dict[Kind, str] = {}
        self._continued: Kind | None = None
        for line in lines:
            self.feed(" ".join(line.split()))

    def feed(self, line: str) -> Kind | None:
        if self._continued and line:  # CMake puts its message on the next line
            self.lines[self._continued] += f" {line[:_LONGEST_SHOWN]}"
            self._continued = None
        for kind, pattern in _PATTERNS.items():
            if found := re.search(pattern, line, re.VERBOSE):
                if is_warning(line):
                    return None
                if kind not in self.lines:
                    self.lines[kind] = _shortened(line, found.start())
                    self._continued = kind if line.endswith(":") else None
                return kind
        return None

    @property
    def shows_a_failed_build(self) -> bool:
        return bool(self.lines.keys() & {"compile", "link", "stop"})

    @property
    def link_was_a_probe(self) -> bool:
        """A program tried a link to learn what is installed, went on, and failed later."""
        return {"link", "program"} <= self.lines.keys() and "stop" not in self.lines

    @property
    def first(self) -> Kind | None:
        kinds = (kind for kind in _MOST_TELLING_FIRST if kind in self.lines)
        return next((k for k in kinds if k != "link" or not self.link_was_a_probe), None)


def _shortened(line: str, error_at: int) -> str:
    """A long path or command before the error must not push it out of sight."""
    start = max(0, error_at - _LONGEST_SHOWN // 3)
    return ("..." if start else "") + line[start : start + _LONGEST_SHOWN]
