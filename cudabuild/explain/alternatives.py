"""What caps a kernel's registers, and the edits that are worth measuring."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from cudabuild.analysis import occupancy
from cudabuild.flags.command import Command
from cudabuild.flags.policy import register_caps
from cudabuild.gate.likeness import leaf_of
from cudabuild.model.report import Function, Kernel
from cudabuild.toolchain.archs import arch_order

SMEM_PRAGMA = r'asm volatile(".pragma \"enable_smem_spilling\";");'

_DIRECTIVE = re.compile(r"^\.(maxntid|minnctapersm|maxnreg|maxclusterrank) (\d+)", re.MULTILINE)
_LINE_MARKER = re.compile(r'^# (\d+) "(.*)".*\n', re.MULTILINE)
_LOOSER_CAPS = (48, 64, 96, 128, 168, occupancy.MAX_REGISTERS)
_MOST_OF_A_KIND = 3


class Definition(NamedTuple):
    """A function as its PTX declares it."""

    directives: dict[str, int]
    file: str
    line: int


class Cap(Struct, frozen=True):
    kind: Literal["__launch_bounds__", "__maxnreg__", "-maxrregcount", "hardware"]
    registers: int
    text: str


NO_CAP = Cap("hardware", occupancy.MAX_REGISTERS, "the hardware")


class Sweep(Struct, frozen=True):
    write: str  # in place of the kernel's present attribute; empty for a flag
    parameter: str
    values: list[int]


class Candidate(NamedTuple):
    edit: str
    flags: list[str] | None = None
    header: str = ""  # is included first
    preprocessed: str = ""  # the edited source, where no macro can make the edit
    value: int | None = None  # of the parameter that a sweep would vary


def definition_in(ptx: str, symbol: str) -> Definition:
    start = re.search(rf"\.(?:entry|func)\s(?:[^\n;]*?[\s)])??{re.escape(symbol)}\([^;{{]*\{{", ptx)
    location = re.compile(r"\.loc\s+(\d+) (\d+)").search(ptx, start.end()) if start else None
    file = re.search(rf'\.file\s+{location[1]} "(.*?)"', ptx) if location else None
    directives = {name: int(value) for name, value in _DIRECTIVE.findall(start[0] if start else "")}
    if not location or not file:
        return Definition(directives, "", 0)
    return Definition(directives, os.path.normpath(file[1]), int(location[2]))


def register_cap(row: Function, definition: Definition, command: Command) -> Cap:
    directives = definition.directives
    if cap := directives.get("maxnreg"):
        return Cap("__maxnreg__", cap, f"__maxnreg__({cap})")
    if threads := directives.get("maxntid"):
        blocks = directives.get("minnctapersm", 1)
        sm = occupancy.MULTIPROCESSORS.get(arch_order(row.arch)[0])
        if sm and (threads * blocks > sm.threads or blocks > sm.blocks):
            blocks = 1  # ptxas ignores a block count that cannot fit
        cap = occupancy.most_registers(threads, blocks)
        if cap < occupancy.MAX_REGISTERS:
            bounds = _bounds(threads, directives.get("minnctapersm"), directives)
            return Cap("__launch_bounds__", cap, bounds)
    elif (caps := register_caps(command)) and (flag := caps[-1].value or "").isdigit():
        return Cap("-maxrregcount", int(flag), f"-maxrregcount={flag}")
    return NO_CAP


def candidates(
    row: Function, definition: Definition, cap: Cap, command: Command, where: str
) -> Iterator[Candidate]:
    """Each macro is redefined for the whole file; kernels are compiled apart, so that is exact."""
    directives = definition.directives
    looser = [c for c in _LOOSER_CAPS if c > cap.registers]
    looser = looser[: _MOST_OF_A_KIND - 1] + looser[_MOST_OF_A_KIND - 1 :][-1:]
    if cap.kind == "__maxnreg__":
        for registers in looser:
            edit = f"change {cap.text} to __maxnreg__({registers}) at {where}"
            yield Candidate(edit, header=_redefined("maxnreg", str(registers)), value=registers)
    elif threads := directives.get("maxntid"):
        blocks = directives.get("minnctapersm")
        fewer = dict.fromkeys(b for b in ((blocks or 2) - 1, (blocks or 2) // 2, 1) if b >= 1)
        smaller = [t for t in (threads // 2, threads // 4) if t >= 256]
        for new in [*((threads, b) for b in fewer), *((t, 1) for t in smaller)]:
            text = _bounds(*new, directives)
            launch = f", and launch at most {new[0]} threads a block" if new[0] < threads else ""
            edit = f"change {_bounds(threads, blocks, directives)} to {text} at {where}{launch}"
            arguments = text[text.index("(") + 1 : -1]
            header = _redefined("launch_bounds", arguments)
            yield Candidate(edit, header=header, value=None if launch else new[1])
    else:
        yield from _flag_candidates(row, cap, command, looser)


def sweep_of(cap: Cap, definition: Definition, edits: Sequence[Candidate]) -> Sweep | None:
    """How `cudabuild.tune` can time the present kernel beside these edits."""
    directives, values = definition.directives, [edit.value for edit in edits if edit.value]
    if cap.kind == "__maxnreg__":
        sweep = Sweep("__maxnreg__(REGISTERS)", "REGISTERS", [cap.registers, *values])
    elif threads := directives.get("maxntid"):
        bounds = f"__launch_bounds__({threads}, BLOCKS)"
        sweep = Sweep(bounds, "BLOCKS", [directives.get("minnctapersm", 1), *values])
    else:
        sweep = Sweep("", "-maxrregcount", [cap.registers, *values])
    return sweep if len(set(sweep.values)) > 1 else None


def shared_memory_spilling(
    row: Function, definition: Definition, preprocessed: str, cwd: str, where: str
) -> Candidate | None:
    start = _start_of_line(preprocessed, definition, cwd) if isinstance(row, Kernel) else None
    head = re.compile(rf"\b{re.escape(leaf_of(row.name))}\s*[(<]")
    if start is None or not (found := head.search(preprocessed, start)):
        return None
    depth = 0  # a default argument may hold braces
    for mark in re.compile("[(){]").finditer(preprocessed, found.start()):
        depth += {"(": 1, ")": -1, "{": 0}[mark[0]]
        if mark[0] == "{" and not depth:
            edit = f"add {SMEM_PRAGMA} as the first statement of the kernel at {where}"
            edited = preprocessed[: mark.end()] + SMEM_PRAGMA + preprocessed[mark.end() :]
            return Candidate(edit, preprocessed=edited)
    return None


def _start_of_line(preprocessed: str, definition: Definition, cwd: str) -> int | None:
    markers = list(_LINE_MARKER.finditer(preprocessed))
    ends = [*(marker.start() for marker in markers[1:]), len(preprocessed)]
    for marker, end in zip(markers, ends, strict=True):
        skipped = definition.line - int(marker[1])
        if skipped >= 0 and os.path.normpath(os.path.join(cwd, marker[2])) == definition.file:
            lines = preprocessed[marker.end() : end].split("\n")[:-1]
            if skipped < len(lines) and lines[skipped].strip():
                return marker.end() + sum(len(line) + 1 for line in lines[:skipped])
    return None


def _flag_candidates(
    row: Function, cap: Cap, command: Command, looser: list[int]
) -> Iterator[Candidate]:
    rest = command.without("-maxrregcount").argv
    if cap.kind == "-maxrregcount":
        if not command.find("-maxrregcount"):  # so it is ptxas's, which keeps the last of its own
            for registers in looser:
                edit = f"change ptxas's {cap.text} to -maxrregcount={registers}"
                yield Candidate(
                    edit, [*rest, f"-Xptxas=-maxrregcount={registers}"], value=registers
                )
            return
        for registers in looser[:-1]:
            edit = f"change {cap.text} to -maxrregcount={registers}"
            yield Candidate(edit, [*rest, f"-maxrregcount={registers}"], value=registers)
        yield Candidate(f"remove {cap.text}", rest, value=occupancy.MAX_REGISTERS)
    elif isinstance(row, Kernel):
        # Nothing is left to loosen, so show what the next occupancy steps would cost.
        tighter = [
            most for most, _ in occupancy.registers_curve(row) if most < (row.registers or 0)
        ]
        for registers in tighter[::-1][:2]:
            flag = f"-maxrregcount={registers}"
            yield Candidate(f"add {flag}", [*rest, flag], value=registers)


def _bounds(threads: int, blocks: int | None, directives: dict[str, int]) -> str:
    arguments = (threads, blocks, directives.get("maxclusterrank"))
    return f"__launch_bounds__({', '.join(str(a) for a in arguments if a)})"


def _redefined(attribute: str, arguments: str) -> str:
    macro = f"__{attribute}__"
    return (
        f"#include <cuda_runtime.h>\n#undef {macro}\n"
        f"#define {macro}(...) __attribute__(({attribute}({arguments})))\n"
    )
