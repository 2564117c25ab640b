"""What ptxas does not print, read from the compiled file."""

import math
import re
import struct
from collections.abc import Iterable, Iterator

from cudabuild.report.records import SHARED_SPILL, UNKNOWN_STACK, Figures

# A 64-bit little-endian ELF header with e_machine 190, EM_CUDA.
_CUBIN = re.compile(rb"\x7fELF\x02\x01.{12}\xbe\x00", re.DOTALL)
_KERNEL_INFO = ".nv.info."
_SIZED_FORMAT = 4
_MAX_THREADS, _REQUIRED_THREADS, _CALL_STACK, _SHARED_SCRATCH = 0x05, 0x10, 0x1E, 0x32
_UNBOUNDED = (0xFFFFFFFF,)
_SYMBOL = re.compile(rb"(?<![^\0])[A-Za-z_$][\w$]*(?=\0)")
# What following the offsets of something that only starts like an ELF file can raise.
_NOT_ELF = (struct.error, IndexError, ValueError, OverflowError)


def bounds_key(arch: str, mangled: str) -> str:
    return f"{arch.rstrip('af')} {mangled}"


def launch_bounds(binary: bytes) -> dict[str, int]:
    """Threads by `bounds_key`, 0 for none."""
    return {
        key: math.prod(found.get(_MAX_THREADS) or found.get(_REQUIRED_THREADS) or [0])
        for key, found in _kernel_attributes(binary).items()
    }


def complete(runs: Iterable[Figures], binary: bytes) -> None:
    """Add to each kernel's fields what the file says of its spills and its stack."""
    attributes = _kernel_attributes(binary)
    for run in runs:
        for block in (*run.kernels, *run.linked):
            if (found := attributes.get(bounds_key(run.arch, block.mangled))) is None:
                continue
            _, block.fields[SHARED_SPILL], *_ = *found.get(_SHARED_SCRATCH, ()), 0, 0
            if found.get(_CALL_STACK) == _UNBOUNDED:
                block.fields[UNKNOWN_STACK] = 1


def _kernel_attributes(binary: bytes) -> dict[str, dict[int, tuple[int, ...]]]:
    """By `bounds_key`. Compressed code (-rdc objects, say) gives nothing."""
    kernels = {}
    for header in _CUBIN.finditer(binary):
        image = memoryview(binary)[header.start() :]
        try:
            flags, abi = struct.unpack_from("<I", image, 48)[0], image[8]
            capability = flags >> 8 & 0xFF if abi >= 8 else flags & 0xFF
            for name, content in _sections(image):
                if name.startswith(_KERNEL_INFO):
                    key = bounds_key(f"sm_{capability}", name.removeprefix(_KERNEL_INFO))
                    kernels[key] = dict(_attributes(content))
        except _NOT_ELF:
            continue  # the header survived compression, and the rest did not
    return kernels


def registered_names(host_object: bytes) -> list[str]:
    """The identifiers among an object's strings, which include each kernel that it registers."""
    if not host_object.startswith(b"\x7fELF"):
        return []
    try:
        sections = list(_sections(memoryview(host_object)))
    except _NOT_ELF:
        return []
    strings = (content for name, content in sections if name.startswith(".rodata"))
    return sorted({name.decode() for content in strings for name in _SYMBOL.findall(content)})


def _sections(image: memoryview) -> Iterator[tuple[str, memoryview]]:
    (table,) = struct.unpack_from("<Q", image, 40)
    size, count, names_index = struct.unpack_from("<3H", image, 58)

    def section(index: int) -> tuple[int, memoryview]:
        name, offset, length = struct.unpack_from("<I20xQQ", image, table + index * size)
        return name, image[offset : offset + length]

    names = bytes(section(names_index)[1]) if count else b""
    for name, content in map(section, range(count)):
        yield names[name : names.index(0, name)].decode(errors="replace"), content


def _attributes(section: memoryview) -> Iterator[tuple[int, tuple[int, ...]]]:
    position = 0
    while position < len(section):
        form, attribute, size = struct.unpack_from("<BBH", section, position)
        position += 4
        if form == _SIZED_FORMAT:
            yield attribute, struct.unpack_from(f"<{size // 4}I", section, position)
            position += size
