"""What a load does with the messages of its build: it shows only the compiler's."""

import re
import sys
from collections.abc import Iterable

from cudabuild._util import progress
from cudabuild.compilers.step import Outcome

_SPILL_LINE = re.compile(r"^ptxas warning *: Registers are spilled.*\n", re.MULTILINE)


class LoadListener:
    def __init__(self, verbose: bool, *, shows_compiler: bool = True) -> None:
        """Without `shows_compiler`, what a compiler says becomes a warning."""
        self.warnings: list[str] = []
        self.log = self.failure = ""
        self.has_built = False
        self._verbose, self._shows_compiler = verbose, shows_compiler

    def say(self, message: str) -> None:
        _show(f"cudabuild: {message}\n" if self._verbose else "")

    def warn(self, messages: Iterable[str]) -> None:
        self.warnings += messages

    def relay(self, outcome: Outcome, heading: str = "") -> int:
        self.has_built, said = True, outcome.stdout + outcome.stderr
        self.log += outcome.log or said
        self.warn(outcome.warnings)
        _show("".join(f"{line}\n" for line in (heading, *outcome.notes) if self._verbose))
        if outcome.status:
            self.failure += f"{said}{outcome.advice or ''}"
        elif rest := _SPILL_LINE.sub("", said):  # a spill becomes a Python warning
            _show(rest if self._shows_compiler else "")
            self.warn([] if self._shows_compiler else rest.strip().split("\n\n"))
        return outcome.status


def _show(text: str) -> None:
    if text and sys.stderr:
        with progress.paused():
            sys.stderr.write(text)
            sys.stderr.flush()
