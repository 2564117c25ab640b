"""What grew or shrank between two reports: by file, by arch and by kernel family."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct

from cudabuild.model.report import FileSize, PartSize, Report

Pair = tuple[int, int]  # before and after


class PartGrowth(Struct, frozen=True):
    name: str
    bytes: Pair


class FileGrowth(Struct, frozen=True, kw_only=True):
    """Of a binary, or of a source. Only binaries have sizes other than the device code's."""

    name: str
    device_bytes: Pair
    bytes: Pair | None = None  # host code and data included
    packed_bytes: Pair | None = None  # as the wheel compresses it


class Growth(Struct, frozen=True, kw_only=True):
    """Each list holds what changed, with the largest change first."""

    bytes: Pair | None  # of all files
    packed_bytes: Pair | None
    by_file: list[FileGrowth]
    by_arch: list[PartGrowth]
    by_family: list[PartGrowth]  # instructions, before compression


def growth(old: Report, new: Report) -> Growth | None:
    if not old.size or not new.size:
        return None
    sizes = (old.size, new.size)
    archs = [[PartSize(arch.arch, arch.bytes) for arch in size.by_arch] for size in sizes]
    has_files = bool(old.files and new.files)
    is_packed = has_files and all(f.packed_bytes is not None for f in (*old.files, *new.files))
    whole, packed = (
        [Counter(_sizes(report.files, field)) for report in (old, new)]
        for field in ("bytes", "packed_bytes")
    )
    device = [Counter({part.name: part.bytes for part in size.by_source}) for size in sizes]
    files = [
        FileGrowth(
            name=after or before,
            device_bytes=(device[0][before], device[1][after]),
            bytes=(whole[0][before], whole[1][after]) if has_files else None,
            packed_bytes=(packed[0][before], packed[1][after]) if is_packed else None,
        )
        for before, after in _same_files(*({**device[n], **whole[n]} for n in (0, 1)))
        if has_files or before in device[0] or after in device[1]
    ]
    changed = [file for file in files if change(file.bytes) or change(file.device_bytes)]
    changed.sort(key=lambda f: (-abs(change(f.packed_bytes or f.bytes or f.device_bytes)), f.name))
    return Growth(
        bytes=(whole[0].total(), whole[1].total()) if has_files else None,
        packed_bytes=(packed[0].total(), packed[1].total()) if is_packed else None,
        # A build names sources and a binary names files, and these cannot be compared.
        by_file=changed if old.from_binary == new.from_binary else [],
        by_arch=_parts(*archs),
        by_family=_parts(*(size.by_family for size in sizes)),
    )


def change(pair: Pair | None) -> int:
    return pair[1] - pair[0] if pair else 0


def _sizes(files: Iterable[FileSize], field: str) -> dict[str, int]:
    return {file.name: getattr(file, field) or 0 for file in files}


def _same_files(old: Mapping[str, int], new: Mapping[str, int]) -> list[tuple[str, str]]:
    """Pairs of names, with "" for a file that one side lacks.

    A file's ending holds the version of Python or of the library, so it may differ.
    """
    if len(old) == len(new) == 1:
        return list(zip(old, new, strict=True))
    pairs = [(name, name) for name in old if name in new]
    removed: dict[str, list[str]] = {}
    for name in old.keys() - new.keys():
        removed.setdefault(_without_ending(name), []).append(name)
    for name in sorted(new.keys() - old.keys()):
        alike = removed.get(_without_ending(name), [])
        pairs.append((alike.pop() if len(alike) == 1 else "", name))
    return pairs + [(name, "") for names in removed.values() for name in names]


def _without_ending(name: str) -> str:
    folder, base = os.path.split(name)
    return os.path.join(folder, base.partition(".")[0])


def _parts(old: Iterable[PartSize], new: Iterable[PartSize]) -> list[PartGrowth]:
    before, after = (Counter({part.name: part.bytes for part in side}) for side in (old, new))
    names = (name for name in before.keys() | after.keys() if before[name] != after[name])
    parts = (PartGrowth(name, (before[name], after[name])) for name in names)
    return sorted(parts, key=lambda part: (-abs(change(part.bytes)), part.name))
