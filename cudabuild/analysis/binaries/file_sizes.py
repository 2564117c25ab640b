"""The sizes of the files in a wheel or a folder, host code included."""

import os
from collections.abc import Container, Iterator
from pathlib import Path, PurePosixPath

from cudabuild.analysis.binaries import containers
from cudabuild.model.report import FileSize

OTHER_FILES = "files that are not compiled"


def file_sizes(path: Path, with_device_code: Container[str | None]) -> list[FileSize]:
    """Under the names that the rows have as their target."""
    is_folder = path.is_dir()
    sizes: list[FileSize] = []
    for file in containers.binaries_in(path) if is_folder else [path]:
        name = os.path.relpath(file, path) if is_folder else file.name
        if file.suffix == ".whl":
            sizes += _members(file, f"{name}/" if is_folder else "", with_device_code)
        else:
            sizes.append(FileSize(name, file.stat().st_size))
    return sorted(sizes, key=lambda size: size.name)


def _members(
    wheel: Path, prefix: str, with_device_code: Container[str | None]
) -> Iterator[FileSize]:
    import zipfile

    with zipfile.ZipFile(wheel) as archive:
        members = archive.infolist()
    # The archive's own index goes with the other files, so that the parts add up to the wheel.
    rest, packed_rest = sum(member.file_size for member in members), wheel.stat().st_size
    for member in members:
        name = prefix + member.filename
        if name in with_device_code or {".so", ".a"} & set(PurePosixPath(member.filename).suffixes):
            yield FileSize(name, member.file_size, member.compress_size)
            rest, packed_rest = rest - member.file_size, packed_rest - member.compress_size
    yield FileSize(prefix + OTHER_FILES, rest, packed_rest)
