"""The source lines behind a function's local-memory instructions."""

import linecache
import os
import re
from collections import defaultdict
from typing import Literal

from msgspec import Struct

from cudabuild._util.paths import is_within
from cudabuild.measure import names

Kind = Literal["spill", "stack"]

_LOCATION = re.compile(r'\s*//## File "(.*?)", line (\d+)')
_ACCESS = re.compile(r"\*/\s+(?:@!?U?P\w+ )?(ST|LD)([LS])((?:\.\w+)*)\s")
_SUBROUTINE = re.compile(r"\$[^$]+\$(.+):$")
_WIDTHS = {"128": 16, "64": 8, "U16": 2, "S16": 2, "U8": 1, "S8": 1}


class Line(Struct, kw_only=True):
    file: str
    line: int
    text: str
    function: str  # the kernel, or the callee that holds the instructions
    inlined_at: list[str]
    store_bytes: int = 0
    load_bytes: int = 0


def local_memory_lines(
    listing: str, symbol: str, root: str, toolkit_top: str
) -> dict[Kind, list[Line]]:
    """Worst first. A line in the toolkit's own headers is credited to the line that uses it."""
    found: dict[Kind, dict[tuple[str, int, str], Line]] = defaultdict(dict)
    frames: list[tuple[str, int]] = []
    inside = fresh = False
    function = symbol
    for text in listing.splitlines():
        if text.startswith(".text."):
            inside, function, frames = text == f".text.{symbol}:", symbol, []
        elif not inside:
            continue
        elif location := _LOCATION.match(text):
            frames = [*(frames if fresh else []), (os.path.normpath(location[1]), int(location[2]))]
            fresh = True
            continue
        elif subroutine := _SUBROUTINE.match(text):
            function = subroutine[1]
        elif (access := _ACCESS.search(text)) and (access[2] == "L" or "SpillRefill" in text):
            own = [
                f
                for f in frames
                if not is_within(os.path.realpath(f[0]), os.path.realpath(toolkit_top))
            ]
            (file, number), *outer = own or frames or [("", 0)]
            lines = found["spill" if "SpillRefill" in text else "stack"]
            line = lines.get((file, number, function)) or Line(
                file=_shown(file, root),
                line=number,
                text=linecache.getline(file, number).strip(),
                function=names.readable(names.stable_mangled(function)),
                inlined_at=[f"{_shown(path, root)}:{at}" for path, at in outer],
            )
            width = next((_WIDTHS[m] for m in access[3].split(".") if m in _WIDTHS), 4)
            line.store_bytes += width * (access[1] == "ST")
            line.load_bytes += width * (access[1] == "LD")
            lines[file, number, function] = line
        fresh = False
    kinds: tuple[Kind, ...] = ("spill", "stack")
    return {
        k: sorted(found[k].values(), key=lambda x: -x.store_bytes - x.load_bytes) for k in kinds
    }


def _shown(path: str, root: str) -> str:
    return os.path.relpath(path, root) if is_within(path, root) else path
