"""Take the files with device code out of wheels and other archives, at any depth."""

import errno
import itertools
import mmap
import re
from collections.abc import Callable, Iterator
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import IO, NamedTuple

from cudabuild._util.errors import CudabuildError, is_out_of_memory

MAX_UNPACKED_BYTES = 8 << 30
MAX_DEPTH = 6

_HEAD_BYTES = 265
_FORMAT = re.compile(
    rb"(?P<zip>PK\x03\x04)|(?P<gzip>\x1f\x8b\x08)|(?P<xz>\xfd7zXZ\0)|(?P<bzip2>BZh\d1AY&SY)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd)|(?P<lz4>\x04\x22\x4d\x18)|(?P<other>7z\xbc\xaf|Rar!\x1a)"
    rb"|(?P<tar>.{257}ustar)",
    re.DOTALL,
)
_PACKED_SUFFIX = re.compile(r"\.(?:gz|xz|bz2|zstd?|lz4)$")
_SDIST_MARK = re.compile(r"[^/]+/PKG-INFO")
_CHUNK_BYTES = 1 << 20
_MODULES = {"gzip": "gzip", "xz": "lzma", "bzip2": "bz2"}
_ROOMS = (1 << 24, 1 << 27, 1 << 30)  # tried in turn, since a frame need not state its size


class Unreadable(NamedTuple):
    """A file that may hold device code, and gives no figures."""

    name: str
    reason: str  # follows the name


class Unpacker:
    """Copies get names of our own, so that a member's name cannot lead anywhere."""

    def __init__(self, folder: Path, is_wanted: Callable[[Path, str], bool]) -> None:
        self._folder, self._is_wanted = folder, is_wanted
        self._numbers, self._bytes_left = itertools.count(), MAX_UNPACKED_BYTES
        self.files: list[tuple[Path, str]] = []
        self.unreadable: list[Unreadable] = []

    def add(self, file: Path, name: str, *, is_input: bool = False, depth: int = 0) -> None:
        """If `is_input`, the user gave this very file, so its members need no prefix."""
        if kind := format_of(file):
            self._add_members(file, name, kind, is_input, depth)
        elif name.endswith(".ptx"):
            self.unreadable.append(Unreadable(name, "is PTX, so it has no figures"))
        elif (is_input and not depth) or self._is_wanted(file, name):
            self.files.append((file, name))
            return
        if depth:
            file.unlink()

    def _add_members(self, file: Path, name: str, kind: str, is_input: bool, depth: int) -> None:
        earlier = len(self.files), len(self.unreadable)
        try:
            if depth > MAX_DEPTH:
                raise ValueError(f"it lies inside more than {MAX_DEPTH} archives")
            for member, stream in _members(file, kind, lambda size: self._require(size, name)):
                if kind == "tar" and not is_input and _SDIST_MARK.fullmatch(member):
                    # A source distribution beside the wheels is not what they install.
                    del self.files[earlier[0] :], self.unreadable[earlier[1] :]
                    return
                copy = self._copy(stream, name)
                if not member:  # one compressed file
                    self.add(copy, _PACKED_SUFFIX.sub("", name), is_input=is_input, depth=depth + 1)
                else:
                    self.add(copy, member if is_input else f"{name}/{member}", depth=depth + 1)
        except (CudabuildError, MemoryError, ImportError):
            raise
        except Exception as error:  # each library has errors of its own
            if is_out_of_memory(error):
                raise MemoryError from error
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise  # such as a full disk, which says nothing about the archive
            if is_input or name.endswith(".whl"):
                raise CudabuildError(
                    f"cannot read {name}: it is cut off or damaged ({error})",
                    "build or download it again",
                ) from error
            self.unreadable.append(Unreadable(name, f"cannot be unpacked ({error})"))

    def _copy(self, stream: IO[bytes], archive: str) -> Path:
        copy = self._folder / str(next(self._numbers))
        with copy.open("wb") as target:
            while chunk := stream.read(_CHUNK_BYTES):
                self._require(len(chunk), archive)
                self._bytes_left -= target.write(chunk)
        return copy

    def _require(self, size: int, archive: str) -> None:
        if size > self._bytes_left:
            raise CudabuildError(
                f"{archive} unpacks to more than the limit of 8 GiB",
                "if you trust it, unpack it yourself and give the folder",
            )


def format_of(file: Path) -> str | None:
    """Of an archive or a compressed file."""
    with file.open("rb") as stream:
        found = _FORMAT.match(stream.read(_HEAD_BYTES))
    return found.lastgroup if found else "zip" if file.suffix == ".whl" else None


def _members(
    file: Path, kind: str, require: Callable[[int], None]
) -> Iterator[tuple[str, IO[bytes]]]:
    """Each with its name. A compressed file has one member, with no name."""
    if kind == "zip":
        import zipfile

        with zipfile.ZipFile(file) as archive:
            require(sum(info.file_size for info in archive.infolist()))
            for info in (info for info in archive.infolist() if not info.is_dir()):
                with archive.open(info) as stream:
                    yield info.filename, stream
    elif kind == "tar":
        import tarfile

        with tarfile.open(file, "r:") as tar:
            for entry in tar:
                if entry.isfile() and (content := tar.extractfile(entry)):
                    yield entry.name.removeprefix("./"), content
    elif kind in _MODULES:
        with import_module(_MODULES[kind]).open(file) as stream:
            yield "", stream
    elif kind in ("zstd", "lz4"):
        yield "", _with_cramjam(file, kind)
    else:
        raise ValueError("cudabuild does not know its format")


def _with_cramjam(file: Path, kind: str) -> IO[bytes]:
    import cramjam

    packed = file.read_bytes()
    for size in _ROOMS:
        room = mmap.mmap(-1, size)
        try:
            return BytesIO(room[: getattr(cramjam, kind).decompress_into(packed, room)])
        except cramjam.DecompressionError as error:
            if "whole buffer" not in str(error):
                raise
    raise ValueError("it unpacks to more than the limit of 1 GiB")
