"""Keep back the output of a build that only measures, and say how far it is."""

import os
import sys
import time

from cudabuild.console import messages
from cudabuild.settings.config import Config

_SECONDS_BETWEEN_LINES = 20


class QuietBuild:
    def __init__(self, subject: str, config: Config) -> None:
        self._subject, self._is_verbose = subject, config.settings.verbose
        self._output = bytearray()
        self._started = self._last_line = time.monotonic()

    def __enter__(self) -> "QuietBuild":
        messages.say(f"measuring {self._subject}")
        return self

    def __exit__(self, *_: object) -> None:
        if b"warning" in self._output:
            messages.say("that build printed warnings; CUDABUILD_VERBOSE=1 shows them")

    def add(self, chunk: bytes) -> None:
        if self._is_verbose:
            messages.write(os.fsdecode(chunk), sys.stderr)
            return
        self._output += chunk
        if (now := time.monotonic()) - self._last_line >= _SECONDS_BETWEEN_LINES:
            last = os.fsdecode(bytes(self._output[-1000:])).strip().rpartition("\n")[2]
            messages.say(f"measuring for {now - self._started:.0f} s: {last[:100]}")
            self._last_line = now

    def show(self) -> None:
        messages.write(os.fsdecode(bytes(self._output)), sys.stderr)
