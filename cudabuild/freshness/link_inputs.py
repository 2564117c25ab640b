"""The files that a link's arguments name, and the objects inside them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cudabuild._util import files

_ARCHIVE = b"!<arch>\n"
_THIN_ARCHIVE = b"!<thin>\n"
_HEADER_BYTES = 60


def static_libraries(names: Iterable[str], folders: Sequence[str]) -> list[str]:
    """Every archive that `-l<name>` or `-l:<file>` could mean."""
    search = [*folders, *filter(None, os.environ.get("LIBRARY_PATH", "").split(os.pathsep))]
    wanted = [name[1:] if name.startswith(":") else f"lib{name}.a" for name in names]
    paths = (os.path.join(folder, name) for name in wanted for folder in search)
    return [path for path in paths if ".so" not in Path(path).name and os.path.isfile(path)]


def object_digests(paths: Iterable[str]) -> list[str]:
    """The hash of each file and, for an archive, of each member."""
    digests: set[str] = set()
    for path in map(Path, filter(os.path.isfile, paths)):
        content = path.read_bytes()
        digests.update(map(files.bytes_digest, (content, *_members(content, path.parent))))
    return sorted(digests)


def _members(archive: bytes, folder: Path) -> Iterator[bytes]:
    if not archive.startswith((_ARCHIVE, _THIN_ARCHIVE)):
        return
    position = len(_ARCHIVE)
    while (size := archive[position + 48 : position + 58].strip()).isdigit():
        start = position + _HEADER_BYTES
        content = archive[start : start + int(size)]
        if archive.startswith(_ARCHIVE):
            yield content
        elif archive.startswith(b"//", position):  # a thin archive's members are only named
            named = (folder / os.fsdecode(name) for name in content.split(b"/\n"))
            yield from (path.read_bytes() for path in named if path.is_file())
            return
        position = start + int(size) + int(size) % 2
