"""A kernel's instructions as text, without what changes from build to build."""

import difflib
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from cudabuild._util import process
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import installed
from cudabuild.analysis import completion
from cudabuild.analysis.binaries import containers
from cudabuild.analysis.binaries.containers import Unit
from cudabuild.analysis.binaries.cubin import Cubin, Routine, steady_name
from cudabuild.model.report import Function

_INSTRUCTION = re.compile(r"\s+/\*([0-9a-f]{4,})\*/\s+(.*)")
_LABEL = re.compile(r"\.L_x?_?\d+")
_BANK_OFFSET = re.compile(r"(c\[0x[34]\] ?\[(?:U?R\d+\+)?)(?:0x[0-9a-f]+|U?RZ)\]")
_IMMEDIATE = re.compile(r"0x[0-9a-f]+")


class Located(NamedTuple):
    code: Cubin
    routine: Routine


def locate(row: Function, units: Iterable[Unit]) -> Located | None:
    """By its hash, so that a file that was rebuilt since cannot stand in for it."""
    for unit in units:
        images = (
            image
            for image in unit.fatbin.images
            if f"sm_{image.arch}".rstrip("af") == (row.arch or "").rstrip("af")
        )
        with containers.refusing(unit.file):
            for _, code in completion.cubins_in(images, containers.mapped(unit.path)):
                for routine in (r for r in code.routines if r.text.size == row.code_bytes):
                    is_named = steady_name(routine.symbol.name) == steady_name(row.mangled)
                    if is_named and f"{code.code_hash(routine):012x}" == row.code_hash:
                        return Located(code, routine)
    return None


def find_nvdisasm(*folders: str) -> str:
    # The wheel first: it is usually newer, and a newer one reads an older toolkit's code.
    wheels = map(str, installed("nvidia/cu*/bin/nvdisasm"))
    candidates = [*wheels, *(f"{folder}/nvdisasm" for folder in folders), "nvdisasm"]
    if found := next(filter(None, map(process.which, candidates)), None):
        return found
    raise CudabuildError(
        "nvdisasm, which turns machine code into text, was not found",
        "pip install nvidia-cuda-nvdisasm (cudabuild's extra `explain`)",
    )


def disassemble(nvdisasm: str, cubin: str, *options: str) -> str:
    done = process.run([nvdisasm, *options, "-c", cubin])
    if done.status:
        raise CudabuildError(
            f"{nvdisasm} cannot read this toolkit's code: {done.stderr.strip()}",
            "pip install --upgrade nvidia-cuda-nvdisasm",
        )
    return done.stdout


def listing_of(located: Located, *options: str) -> str:
    with tempfile.TemporaryDirectory(prefix="cudabuild-") as scratch:
        (path := Path(scratch, "code.cubin")).write_bytes(located.code.elf.image)
        return disassemble(
            find_nvdisasm(), str(path), *options, "-fun", str(located.routine.number)
        )


def instructions_of(located: Located) -> list[str]:
    code, routine = located
    named = {reference.position: name for reference, name in code.named_references(routine)}
    lines, inside = [], False
    for text in listing_of(located).splitlines():
        if text.startswith(".text."):
            inside = text == f"{routine.text.name}:"
        elif inside and (found := _INSTRUCTION.match(text)):
            line = " ".join(found[2].replace(" ;", "").rstrip(";").split())
            if name := named.get(int(found[1], 16)):
                line = _with_name(line, name)
            lines.append(f"    {line}")
        elif inside and text.endswith(":") and not text.startswith((" ", "\t")):
            lines.append(text)
    while lines and (lines[-1] == "    NOP" or lines[-1].endswith(":")):  # padding
        lines.pop()
    return [
        re.sub(r"[\w$]*(?:_Z|\$)[\w$]+", lambda m: steady_name(m[0]), _LABEL.sub(".L", x))
        for x in lines
    ]


def difference(old: Located | None, new: Located | None, labels: tuple[str, str]) -> list[str]:
    before, after = (instructions_of(side) if side else [] for side in (old, new))
    return list(difflib.unified_diff(before, after, *labels, lineterm=""))


def _with_name(line: str, name: str) -> str:
    named, count = _BANK_OFFSET.subn(lambda match: f"{match[1]}{name}]", line)
    return named if count else _IMMEDIATE.sub(lambda _: name, line)
