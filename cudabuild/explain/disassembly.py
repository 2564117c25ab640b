"""The source lines behind a function's spills and traits."""

import linecache
import os
import re

from msgspec import Struct

from cudabuild._util.paths import is_within
from cudabuild.analysis import names
from cudabuild.analysis.binaries import frames, instructions, opcodes, traits
from cudabuild.analysis.binaries.own_code import own_code
from cudabuild.analysis.binaries.traits import LOADS, STORES, access_widths
from cudabuild.explain.machine_code import Located

_LOCATION = re.compile(r'\s*//## File "(.*?)", line (\d+)')
_ACCESS = re.compile(r"\*/[\s{]+(?:@!?U?P\w+ )?(ST|LD)([LS])((?:\.\w+)*)\s")
_ADDRESS = re.compile(r"\s*/\*([0-9a-f]{4,})\*/")
_SUBROUTINE = re.compile(r"\$[^$]+\$(.+):$")
_WIDTHS = {"128": 16, "64": 8, "U16": 2, "S16": 2, "U8": 1, "S8": 1}


class Line(Struct, kw_only=True):
    file: str
    line: int
    text: str
    function: str  # the kernel, or the callee that holds the instructions
    inlined_at: list[str]
    instructions: int = 0
    store_bytes: int = 0
    load_bytes: int = 0


def lines_by_kind(
    listing: str, located: Located, root: str, toolkit_top: str
) -> dict[str, list[Line]]:
    """The kinds are spill, stack and each trait. The worst line comes first.

    A line in the toolkit's own headers is credited to the line that uses it.
    """
    found: dict[str, dict[tuple[str, int, str], Line]] = {"spill": {}, "stack": {}}
    places: list[tuple[str, int]] = []  # from the innermost
    inside = fresh = False
    function = symbol = located.routine.symbol.name
    kind_at = _traits_by_address(located) | dict.fromkeys(_spill_addresses(located), "spill")
    top = os.path.realpath(toolkit_top)
    for text in listing.splitlines():
        if text.startswith(".text."):
            inside, function, places = text == f".text.{symbol}:", symbol, []
        elif not inside:
            continue
        elif location := _LOCATION.match(text):
            places = [*(places if fresh else []), (os.path.normpath(location[1]), int(location[2]))]
            fresh = True
            continue
        elif subroutine := _SUBROUTINE.match(text):
            function = subroutine[1]
        elif (address := _ADDRESS.match(text)) and (
            kind := kind_at.get(int(address[1], 16)) or _stack_use(text)
        ):
            own = [place for place in places if not is_within(os.path.realpath(place[0]), top)]
            (file, number), *outer = own or places or [("", 0)]
            lines = found.setdefault(kind, {})
            line = lines[file, number, function] = lines.get((file, number, function)) or Line(
                file=_shown(file, root),
                line=number,
                text=linecache.getline(file, number).strip(),
                function=names.readable(names.stable_mangled(function)),
                inlined_at=[f"{_shown(path, root)}:{at}" for path, at in outer],
            )
            line.instructions += 1
            if access := _ACCESS.search(text):
                width = next((_WIDTHS[m] for m in access[3].split(".") if m in _WIDTHS), 4)
                line.store_bytes += width * (access[1] == "ST")
                line.load_bytes += width * (access[1] == "LD")
        fresh = False
    return {kind: sorted(lines.values(), key=_worst_first) for kind, lines in found.items()}


def of_traits(lines: dict[str, list[Line]]) -> dict[str, list[Line]]:
    return {kind: found for kind, found in lines.items() if kind not in ("spill", "stack")}


def _stack_use(text: str) -> str | None:
    return "stack" if (access := _ACCESS.search(text)) and access[2] == "L" else None


def _spill_addresses(located: Located) -> list[int]:
    """As the report counts them. nvdisasm does not print the marks of every ptxas."""
    return [at for frame in frames.frames_of(*located) for at in frame.spills]


def _traits_by_address(located: Located) -> dict[int, str]:
    """As the report counts them, so without the math library's instructions."""
    image, routine = located
    if image.arch < instructions.FIRST_WIDE_ARCH:
        return {}
    own = own_code(image, routine, frames.frames_of(image, routine))
    by_kind = dict.fromkeys(traits.DOUBLES, "fp64") | dict.fromkeys(traits.MMAS, "tensor-cores")
    if not traits.DEVICE_CALLS.keys().isdisjoint(image.outside_callees(routine)):
        by_kind[opcodes.ABSOLUTE_CALL[0]] = "device-calls"
    by_width = {key: f"{bits}-bit-loads" for key, bits in LOADS.items()}
    by_width |= {key: f"{bits}-bit-stores" for key, bits in STORES.items()}
    each = enumerate(zip(own.kinds, access_widths(own), strict=True))
    return {
        index * instructions.BYTES: trait
        for index, (kind, width) in each
        if (trait := by_kind.get(kind) or by_width.get(width))
    }


def _worst_first(line: Line) -> tuple[int, int]:
    return -line.store_bytes - line.load_bytes, -line.instructions


def _shown(path: str, root: str) -> str:
    return os.path.relpath(path, root) if is_within(path, root) else path
