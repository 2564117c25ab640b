"""From a binary, a wheel or a folder to the fatbins inside. Nothing is loaded or run."""

import contextlib
import errno
import mmap
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cudabuild._util import archives, elf
from cudabuild._util.elf import Damaged
from cudabuild._util.errors import CudabuildError
from cudabuild.analysis.binaries import fatbin, unpacking
from cudabuild.analysis.binaries.fatbin import Fatbin

_COMPILED = (elf.MAGIC, archives.MAGIC, fatbin.MAGIC[:4])
_SUFFIXES = (".so", ".a", ".o", ".cubin", ".fatbin")
_OF_MANY = re.compile(r"\.(?:so(?:\.\d+)*|a|o|fatbin)$")
_LINKER_SCRIPT = (b"/*", b"INPUT", b"GROUP", b"OUTPUT")


class Unit(NamedTuple):
    """One fatbin, and where it is."""

    path: str
    file: str  # as the user knows it
    fatbin: Fatbin
    member: archives.Member | None = None  # of a static library


class Contents(NamedTuple):
    files: list[tuple[Path, str]]  # each with its name
    unreadable: list[unpacking.Unreadable]

    def units(self) -> list[Unit]:
        return [unit for file, name in self.files for unit in units_in_file(file, name)]


def is_binary(path: Path) -> bool:
    """Or an archive, which may hold some."""
    return path.is_file() and (_is_compiled(path, path.name) or bool(unpacking.format_of(path)))


def binaries_in(folder: Path) -> list[Path]:
    return list(filter(is_binary, _files_below(folder)))


def has_device_code(path: Path) -> bool:
    with contents_of(path) as contents:
        return bool(contents.unreadable or contents.units())


def _is_compiled(path: Path, name: str) -> bool:
    """A file with a binary's name counts too, so that a damaged one is refused as such."""
    with path.open("rb") as stream:
        head = stream.read(len(archives.MAGIC))
    is_named = name.endswith(_SUFFIXES) and not head.startswith(_LINKER_SCRIPT)
    return is_named or head.startswith((*_COMPILED, archives.THIN_MAGIC))


def _may_hold_code(path: Path, name: str) -> bool:
    if _is_compiled(path, name):
        return True
    with refusing(name):
        return bool(path.stat().st_size and fatbin.embedded_in(mapped(path)))


def _files_below(folder: Path) -> list[Path]:
    """Each once, though libraries have several names."""
    seen = {os.path.realpath(folder)}
    found: list[Path] = []
    for top, folders, names in os.walk(folder, followlinks=True):
        fresh = {os.path.realpath(os.path.join(top, name)): name for name in sorted(folders)}
        folders[:] = [name for real, name in fresh.items() if real not in seen]
        seen.update(fresh)
        found += (Path(top, name) for name in names)
    unique: dict[str, Path] = {}
    for path in sorted(filter(Path.is_file, sorted(found)), key=Path.is_symlink):
        unique.setdefault(os.path.realpath(path), path)
    return list(unique.values())


@contextlib.contextmanager
def contents_of(path: Path) -> Iterator[Contents]:
    """What lies in archives is unpacked for as long as the block lasts."""
    with tempfile.TemporaryDirectory(prefix="cudabuild-") as scratch:
        unpacker = unpacking.Unpacker(Path(scratch), _may_hold_code)
        if path.is_dir():
            for file in _files_below(path):
                unpacker.add(file, os.path.relpath(file, path))
        else:
            unpacker.add(path, path.name, is_input=True)
        yield Contents(unpacker.files, unpacker.unreadable)


@contextlib.contextmanager
def files_of(path: Path) -> Iterator[list[tuple[Path, str]]]:
    with contents_of(path) as contents:
        yield contents.files


@contextlib.contextmanager
def units_of(path: Path) -> Iterator[list[Unit]]:
    with contents_of(path) as contents:
        yield contents.units()


def units_in_file(path: Path, name: str) -> list[Unit]:
    with refusing(name):
        file = mapped(path)
        if file[: len(archives.MAGIC)] == archives.THIN_MAGIC:
            return [
                u for member in archives.thin_members(path) for u in units_in_file(member, name)
            ]
        if file[: len(archives.MAGIC)] != archives.MAGIC:
            # In a damaged library, a search would find only a part of the code.
            is_data = not bytes(file[:8]).startswith(_COMPILED) and not _OF_MANY.search(name)
            each = (is_data and fatbin.embedded_in(file)) or fatbin.fatbins_in(file)
            return [Unit(str(path), name, found) for found in each]
        members = list(archives.members(file))
        if not 0 <= len(file) - (members[-1].end if members else len(archives.MAGIC)) <= 1:
            raise Damaged("it is cut off or damaged")
        return [
            Unit(str(path), name, found, member)
            for member in members
            if bytes(file[member.start : member.start + 4]) in _COMPILED
            for found in fatbin.fatbins_in(file, member.start, member.end)
        ]


def mapped(path: str | Path) -> memoryview:
    with open(path, "rb") as stream:
        if not os.fstat(stream.fileno()).st_size:
            raise Damaged("it is empty")
        try:
            return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError as error:
            if error.errno == errno.ENOMEM:
                raise MemoryError from error
            raise


@contextlib.contextmanager
def refusing(name: str) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        fix = "build or download it again; if it is sound, upgrade cudabuild"
        raise CudabuildError(f"cannot read {name}: {error}", fix) from error
