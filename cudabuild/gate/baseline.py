"""The baseline file: the spills that a project accepts, by toolkit, arch and source."""

import json
from collections import Counter
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from cudabuild._util.documents import load_document
from cudabuild.measure.names import identity
from cudabuild.measure.occupancy import MAX_BLOCK_SIZE
from cudabuild.report.model import UNKNOWN, Function, Kernel, Report

BASELINE_FORMAT = "cudabuild-baseline"
BASELINE_VERSION = 1
NO_SOURCE = ""  # rows from a log

Bytes = Annotated[int, Meta(ge=0)]


class Spills(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    spill_store_bytes: Bytes = 0
    spill_load_bytes: Bytes = 0

    @property
    def spills(self) -> tuple[int, int]:
        return self.spill_store_bytes, self.spill_load_bytes


class Entry(Spills, frozen=True, kw_only=True):
    """One kernel or stand-alone function. Figures of zero, and clean callees, are left out."""

    function: bool = False
    target: str = ""  # only where several targets build the source
    max_block_size: int = MAX_BLOCK_SIZE
    callees: list[Spills] = []

    @property
    def spills_anywhere(self) -> bool:
        return bool(self.spill_store_bytes or self.spill_load_bytes or self.callees)


Section = dict[str, list[Entry]]  # by source


class Baseline(Struct, frozen=True, kw_only=True):
    """The spills that a project accepts."""

    format: Literal["cudabuild-baseline"] = "cudabuild-baseline"
    version: int = BASELINE_VERSION
    toolkits: dict[str, dict[str, Section]]  # by major.minor, then by arch

    def section(self, toolkit: str, arch: str) -> Section | None:
        return self.toolkits.get(toolkit, {}).get(arch)

    def sections_like(self, toolkit: str) -> Iterator[tuple[str, Section]]:
        """This toolkit's sections; without any, the others still show what must be built."""
        for archs in (
            [self.toolkits[toolkit]] if toolkit in self.toolkits else self.toolkits.values()
        ):
            yield from archs.items()


def shared_sources(report: Report) -> set[str | None]:
    targets = Counter(source for source, _ in {(row.source, row.target) for row in report.rows})
    return {source for source, count in targets.items() if count > 1}


def entry_of(row: Function, shared: Container[str | None] = ()) -> Entry:
    stores, loads = row.spills
    is_kernel = isinstance(row, Kernel)
    callees = [
        Spills(name=identity(c.name), spill_store_bytes=c.spills[0], spill_load_bytes=c.spills[1])
        for c in row.callees
        if any(c.spills)
    ]
    return Entry(
        name=identity(row.name),
        spill_store_bytes=stores,
        spill_load_bytes=loads,
        function=not is_kernel,
        # Without its package, which CMake's target names lack.
        target=(row.target or "").rpartition(".")[2] if row.source in shared else "",
        max_block_size=getattr(row, "max_block_size", None) or MAX_BLOCK_SIZE,
        callees=sorted(callees, key=_order),
    )


def section_key(row: Function) -> tuple[str, str]:
    return row.toolkit or UNKNOWN, row.arch or UNKNOWN


def load_baseline(path: Path) -> Baseline:
    fix = "restore it from version control, or delete it and run `cudabuild baseline`"
    return load_document(path, BASELINE_FORMAT, Baseline, BASELINE_VERSION, fix)


def encode_baseline(baseline: Baseline) -> str:
    """Sorted, with one line for each kernel, so that a diff shows just what changed."""
    head = f'{{\n "format": "{BASELINE_FORMAT}",\n "version": {BASELINE_VERSION},\n "toolkits": '
    return f"{head}{_encode(baseline.toolkits, ' ')}\n}}\n"


def _encode(value: object, indent: str) -> str:
    inner = indent + " "
    if isinstance(value, dict):
        lines = [
            f"{json.dumps(k, ensure_ascii=False)}: {_encode(value[k], inner)}"
            for k in sorted(value)
        ]
        brackets = "{}"
    else:
        assert isinstance(value, list)
        lines = sorted(json.dumps(msgspec.to_builtins(e), ensure_ascii=False) for e in value)
        brackets = "[]"
    body = "".join(f"\n{inner}{line}," for line in lines).rstrip(",")
    return f"{brackets[0]}{body}\n{indent}{brackets[1]}" if lines else brackets


def _order(spills: Spills) -> tuple[str, tuple[int, int]]:
    return spills.name, spills.spills
