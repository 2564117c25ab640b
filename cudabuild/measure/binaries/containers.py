"""From a binary, a wheel or a folder to the fatbins inside. Nothing is loaded or run."""

import contextlib
import mmap
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cudabuild._util import archives, elf
from cudabuild._util.elf import Damaged
from cudabuild._util.errors import CudabuildError
from cudabuild.measure.binaries import fatbin
from cudabuild.measure.binaries.fatbin import Fatbin

MAX_UNPACKED_BYTES = 8 << 30

_ZIP = b"PK\x03\x04"
_COMPILED = (elf.MAGIC, archives.MAGIC, fatbin.MAGIC[:4])
_SUFFIXES = (".so", ".a", ".o", ".cubin", ".fatbin", ".whl")
_UNMEASURABLE = re.compile(r"\.(?:ptx|whl|(?:cubin|fatbin|ptx|so)\.(?:gz|xz|bz2|zst|zip))$")
_LINKER_SCRIPT = (b"/*", b"INPUT", b"GROUP", b"OUTPUT")


class Unit(NamedTuple):
    """One fatbin, and where it is."""

    path: str
    file: str  # as the user knows it
    fatbin: Fatbin
    member: archives.Member | None = None  # of a static library


def is_binary(path: Path) -> bool:
    """A file with a binary's name counts too, so that a damaged one is refused as such."""
    if not path.is_file():
        return False
    head = _head(path)
    is_named = path.name.endswith(_SUFFIXES) and not head.startswith(_LINKER_SCRIPT)
    return is_named or head.startswith((*_COMPILED, archives.THIN_MAGIC, _ZIP))


def binaries_in(folder: Path) -> list[Path]:
    """Each once, though libraries have several names."""
    unique: dict[str, Path] = {}
    for path in sorted(_files_below(folder), key=Path.is_symlink):
        if is_binary(path) and (path.suffix == ".whl" or not _head(path).startswith(_ZIP)):
            unique.setdefault(os.path.realpath(path), path)
    return list(unique.values())


def without_figures(path: Path) -> list[str]:
    """The names of the files in there that may hold device code which cannot be measured."""
    import zipfile

    files = _files_below(path) if path.is_dir() else [path]
    names = [os.path.relpath(f, path) for f in files if f != path and f.suffix != ".whl"]
    for wheel in (file for file in files if file.suffix == ".whl"):
        with zipfile.ZipFile(wheel) as archive:
            names += archive.namelist()
    return [name for name in names if _UNMEASURABLE.search(name)]


def _files_below(folder: Path) -> list[Path]:
    seen = {os.path.realpath(folder)}
    found: list[Path] = []
    for top, folders, names in os.walk(folder, followlinks=True):
        fresh = {os.path.realpath(os.path.join(top, name)): name for name in sorted(folders)}
        folders[:] = [name for real, name in fresh.items() if real not in seen]
        seen.update(fresh)
        found += (Path(top, name) for name in names)
    return sorted(found)


@contextlib.contextmanager
def files_of(path: Path) -> Iterator[list[tuple[Path, str]]]:
    """Each with its name. A wheel's binaries are unpacked for as long as the block lasts."""
    with tempfile.TemporaryDirectory(prefix="cudabuild-") as scratch:
        is_folder = path.is_dir()
        found = []
        for number, file in enumerate(binaries_in(path) if is_folder else [path]):
            name = os.path.relpath(file, path) if is_folder else file.name
            if file.suffix != ".whl" and not _head(file).startswith(_ZIP):
                found.append((file, name))
                continue
            for copy, member in _unpacked(file, Path(scratch, str(number))):
                found.append((copy, f"{name}/{member}" if is_folder else member))
        yield found


@contextlib.contextmanager
def units_of(path: Path) -> Iterator[list[Unit]]:
    with files_of(path) as files:
        yield [unit for file, name in files for unit in units_in_file(file, name)]


def units_in_file(path: Path, name: str) -> list[Unit]:
    with refusing(name):
        file = mapped(path)
        if file[: len(archives.MAGIC)] == archives.THIN_MAGIC:
            return [
                u for member in archives.thin_members(path) for u in units_in_file(member, name)
            ]
        if file[: len(archives.MAGIC)] != archives.MAGIC:
            return [Unit(str(path), name, found) for found in fatbin.fatbins_in(file)]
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
        return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))


@contextlib.contextmanager
def refusing(name: str) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        fix = "build or download it again; if it is sound, upgrade cudabuild"
        raise CudabuildError(f"cannot read {name}: {error}", fix) from error


def _unpacked(wheel: Path, folder: Path) -> Iterator[tuple[Path, str]]:
    """Under names of our own, so that a member's name cannot lead anywhere."""
    import zipfile
    import zlib

    folder.mkdir()
    try:
        with zipfile.ZipFile(wheel) as archive:
            members = [info for info in archive.infolist() if not info.is_dir()]
            if sum(info.file_size for info in members) > MAX_UNPACKED_BYTES:
                raise CudabuildError(
                    f"{wheel} unpacks to more than the limit of 8 GiB",
                    "if you trust it, unpack it yourself and give the folder",
                )
            for number, info in enumerate(members):
                with archive.open(info) as stream:
                    head = stream.read(len(archives.MAGIC))
                    is_named = info.filename.endswith(_SUFFIXES[:-1])
                    if head.startswith(_COMPILED) or (
                        is_named and not head.startswith(_LINKER_SCRIPT)
                    ):
                        with (folder / str(number)).open("wb") as copy:
                            copy.write(head)
                            shutil.copyfileobj(stream, copy)
                        yield folder / str(number), info.filename
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise CudabuildError(
            f"cannot read {wheel}: it is cut off or damaged ({error})", "build or download it again"
        ) from error


def _head(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(len(archives.MAGIC))
