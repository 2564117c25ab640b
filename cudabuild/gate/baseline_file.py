"""cuda-baseline.json, laid out so that git merges unrelated changes.

Git reports a conflict where two branches insert lines at the same place. Spills are reviewed, so
they stand together. All else is spread by source among fixed lines that keep insertions apart.
"""

import json
import os
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from cudabuild._util.documents import load_document
from cudabuild.analysis.occupancy import MAX_BLOCK_SIZE
from cudabuild.gate.baseline import BASELINE_VERSION, Baseline, Entry, KeyTraits, Section

BASELINE_FORMAT = "cudabuild-baseline"
_SEPARATORS = 256


class SpillFree(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A kernel or function that does not spill or, without a name, a source that has neither."""

    source: str
    toolkit: str
    arch: str
    name: str | None = None
    function: bool = False
    target: str = ""
    variant: str = ""
    tuned_for: str = ""
    discarded: bool = False
    max_block_size: int = MAX_BLOCK_SIZE
    missing_gpus: tuple[str, ...] = ()
    traits: KeyTraits | None = None
    rivals: list[Entry] = []

    def as_entry(self) -> Entry:
        return Entry(
            name=self.name or "",
            function=self.function,
            target=self.target,
            variant=self.variant,
            tuned_for=self.tuned_for,
            discarded=self.discarded,
            max_block_size=self.max_block_size,
            missing_gpus=self.missing_gpus,
            traits=self.traits,
            rivals=self.rivals,
        )


class BaselineFile(Struct, frozen=True, kw_only=True):
    """The spills and traits that a project accepts."""

    format: Literal["cudabuild-baseline"] = "cudabuild-baseline"
    version: int = BASELINE_VERSION
    toolkits: dict[str, dict[str, Section]]  # version 1 has the spill-free entries here too
    spill_free: list[SpillFree | str] = []


def load_baseline(path: Path) -> Baseline:
    fix = "restore it from version control, or delete it and run `cudabuild baseline`"
    stored = load_document(path, BASELINE_FORMAT, BaselineFile, BASELINE_VERSION, fix)
    baseline = Baseline(toolkits=stored.toolkits)
    for line in (line for line in stored.spill_free if isinstance(line, SpillFree)):
        # Deleting a section retires its toolkit or arch.
        if (section := baseline.section(line.toolkit, line.arch)) is not None:
            entries = section.setdefault(line.source, [])
            if line.name is not None:
                entries.append(line.as_entry())
    return baseline


def encode_baseline(baseline: Baseline) -> str:
    """Sorted, with one line for each kernel, so that a diff shows just what changed."""
    spilling = {
        toolkit: {arch: _spilling(section) for arch, section in archs.items()}
        for toolkit, archs in baseline.toolkits.items()
    }
    lines = ",\n  ".join(_spread(_spill_free(baseline)))
    return (
        f'{{\n "format": "{BASELINE_FORMAT}",\n "version": {BASELINE_VERSION},\n'
        f' "toolkits": {_encode(spilling, " ")},\n "spill_free": [\n  {lines}\n ]\n}}\n'
    )


def _spilling(section: Section) -> Section:
    kept = {s: [e for e in entries if e.spills_anywhere] for s, entries in section.items()}
    return {source: entries for source, entries in kept.items() if entries}


def _spill_free(baseline: Baseline) -> list[SpillFree]:
    lines = []
    for toolkit, archs in baseline.toolkits.items():
        for arch, section in archs.items():
            for source, entries in section.items():
                clean = [msgspec.to_builtins(e) for e in entries if not e.spills_anywhere]
                for fields in clean if entries else [{}]:
                    lines.append(SpillFree(source=source, toolkit=toolkit, arch=arch, **fields))
    return lines


def _spread(lines: list[SpillFree]) -> list[str]:
    """A separator comes last, so no insertion changes another line's comma."""
    groups = defaultdict(list)
    for line in lines:
        key = os.fsencode(line.source or line.name or "")
        groups[zlib.crc32(key) % _SEPARATORS].append(_one_line(line))
    return [text for n in range(_SEPARATORS) for text in (*sorted(groups[n]), f'"{n:02x}"')]


def _one_line(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value), ensure_ascii=False)


def _encode(value: object, indent: str) -> str:
    inner = indent + " "
    if isinstance(value, dict):
        lines = [f"{_one_line(key)}: {_encode(value[key], inner)}" for key in sorted(value)]
        brackets = "{}"
    else:
        assert isinstance(value, list)
        lines, brackets = sorted(map(_one_line, value)), "[]"
    body = "".join(f"\n{inner}{line}," for line in lines).rstrip(",")
    return f"{brackets[0]}{body}\n{indent}{brackets[1]}" if lines else brackets
