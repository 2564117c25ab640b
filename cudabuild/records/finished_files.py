"""Look into a finished file, and read the device code that no record has."""

import os
import re
from collections.abc import Container, Iterator
from pathlib import Path

from cudabuild._util import archives, elf, files
from cudabuild._util.errors import CudabuildError
from cudabuild.analysis import completion
from cudabuild.analysis.binaries import containers, fatbin, reading
from cudabuild.analysis.binaries.containers import Unit
from cudabuild.compilers.prebuilt import fatbin_digest
from cudabuild.model.records import Record
from cudabuild.model.report import Gap
from cudabuild.records.manifest import FinishedFile
from cudabuild.records.matching import DEVICE_RUNTIME

_MAGICS = (elf.MAGIC, archives.MAGIC, archives.THIN_MAGIC, fatbin.MAGIC)
# A build that bundles these has not made them, and some hold gigabytes of code.
_VENDOR_LIBRARY = re.compile(
    r"lib(?:cu(?:blas|dart|dadevrt|dnn|dss|fft|libos|pti|rand|solver|sparse|tensor)"
    r"|nccl|npp|nv(?:JitLink|jpeg|rtc|shmem)|torch_cuda)[\w-]*\.(?:so|a)\b"
)
_PLACEHOLDER = "__$dummy_kernel"  # nvlink's, in an image that would be empty
_PTX_ROUTINE = re.compile(rb"\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)")
_SIGNS_OF_DEVICE_CODE = re.compile(rb"\.nv_fatbin\0|__nv_relfatbin\0|\.nv\.info\0")


def is_compiled(path: str) -> bool:
    if not os.path.isfile(path) or _VENDOR_LIBRARY.match(os.path.basename(path)):
        return False
    try:
        with open(path, "rb") as stream:
            return stream.read(len(archives.MAGIC)).startswith(_MAGICS)
    except PermissionError:  # so no build of this user's has made it
        return False


def look_into(path: str, listed_as: str, digest: str, known: Container[str]) -> FinishedFile:
    """A fatbin whose hash is `known` is not opened."""
    if not is_compiled(path):
        return FinishedFile(listed_as, digest, [])
    try:
        with containers.refusing(os.path.basename(path)):
            found = [h for h, unit in _units(path).items() if h in known or _has_code(unit)]
    except CudabuildError as error:
        # We read only 64-bit files, and one for another machine may have no device code at all.
        content = Path(path).read_bytes()
        may_hold_code = content.startswith(fatbin.MAGIC) or _SIGNS_OF_DEVICE_CODE.search(content)
        if may_hold_code or path.endswith(".cubin"):
            return FinishedFile(listed_as, digest, [], Gap(reason=error.cause, fix=error.fix))
        found = []
    return FinishedFile(listed_as, digest, found)


def read_fatbins(path: str, wanted: Container[str]) -> dict[str, Record]:
    """By hash. Raises CudabuildError if the file is damaged."""
    units = {digest: unit for digest, unit in _units(path).items() if digest in wanted}
    # Relocatable code that a link has used up still has the spill figures, which the link lacks.
    live = [unit._replace(fatbin=unit.fatbin._replace(is_spent=False)) for unit in units.values()]
    return dict(zip(units, reading.records_of(live, bool, lambda *_: None), strict=True))


def routine_names(path: str) -> Iterator[list[str]]:
    """The symbols of each fatbin that has code, at a fraction of the cost of reading it."""
    for unit in containers.units_in_file(Path(path), os.path.basename(path)):
        with containers.refusing(unit.file):
            if names := _names_in(unit):
                yield names


def content_digest(path: str) -> str | None:
    """A thin archive stays the same while its members change, so theirs count."""
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as stream:
        is_thin = stream.read(len(archives.THIN_MAGIC)) == archives.THIN_MAGIC
    if is_thin:
        return files.digest(list(map(files.file_digest, archives.thin_members(Path(path)))))
    return files.file_digest(path)


def _units(path: str) -> dict[str, Unit]:
    found = containers.units_in_file(Path(path), os.path.basename(path))
    return {fatbin_digest(unit): unit for unit in found if unit.fatbin.images}


def _has_code(unit: Unit) -> bool:
    if any(image.kind == "LTO" for image in unit.fatbin.images):
        # Its code comes into being at a link, so only a library has to account for it before.
        return bool(unit.member or _names_in(unit))
    return bool(_names_in(unit))


def _names_in(unit: Unit) -> list[str]:
    """Of its first image that has any. libcudadevrt's own code counts as none."""
    file, images = containers.mapped(unit.path), unit.fatbin.images
    for _, cubin in completion.cubins_in(images, file):
        symbols = (routine.symbol.name for routine in cubin.routines)
        names = [name for name in symbols if not name.startswith(_PLACEHOLDER)]
        if cubin.is_relocatable and any(DEVICE_RUNTIME in name for name in names):
            return []
        if names:
            return names
    if any(image.kind != "PTX" for image in images):
        return []
    texts = (image.content(file) for image in images)
    return [name.decode() for text in texts for name in _PTX_ROUTINE.findall(text)]
