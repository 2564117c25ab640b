"""Every failure that we can explain, the more particular first.

Each has a recorded log in tests/data/failures, from which docs/troubleshooting.md is written.
"""

import re

from cudabuild._util.errors import Advice
from cudabuild.diagnosis.recogniser import Circumstances, Recogniser
from cudabuild.diagnosis.recognisers import flags, imports, links, machine, nvrtc, sources

_KILLED, _CRASHED = 137, 139


SECTIONS = {
    "The machine and the toolkit": machine.RECOGNISERS,
    "Flags": flags.RECOGNISERS,
    "NVRTC": nvrtc.RECOGNISERS,
    "Sources": sources.RECOGNISERS,
    "Links": links.RECOGNISERS,
    "Imports and launches": imports.RECOGNISERS,
}
# Any error may be one arch's alone, which only compiling again can show.
_ANY_ERROR = Recogniser("", "", r"\berror\b", sources.fails_on_some_archs)
_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]|\r")


def plain(output: str) -> str:
    return _COLOUR.sub("", output).translate(_PLAIN_QUOTES)


def diagnose(output: str, known: Circumstances | None = None) -> Advice | None:
    known = known or Circumstances()
    unsaid = {_KILLED: "\nKilled", _CRASHED: "\nSegmentation fault"}.get(known.status or 0, "")
    text = plain(output) + unsaid
    for recogniser in (*(each for section in SECTIONS.values() for each in section), _ANY_ERROR):
        found = re.search(recogniser.pattern, text, re.MULTILINE)
        if found and (advice := recogniser.explain(found, known)):
            return advice
    return None
