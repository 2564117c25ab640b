"""What ptxas does not print, read from the compiled file: launch bounds and kernel names."""

import math
import re
import struct
from collections.abc import Iterator

# A 64-bit little-endian ELF header with e_machine 190, EM_CUDA.
_CUBIN = re.compile(rb"\x7fELF\x02\x01.{12}\xbe\x00", re.DOTALL)
_KERNEL_INFO = ".nv.info."
_SIZED_FORMAT = 4
_MAX_THREADS, _REQUIRED_THREADS = 0x05, 0x10
_SYMBOL = re.compile(rb"(?<![^\0])[A-Za-z_$][\w$]*(?=\0)")
# What following the offsets of something that only starts like an ELF file can raise.
_NOT_ELF = (struct.error, IndexError, ValueError, OverflowError)


def bounds_key(arch: str, mangled: str) -> str:
    return f"{arch.rstrip('af')} {mangled}"


def launch_bounds(binary: bytes) -> dict[str, int]:
    """Threads by `bounds_key`, 0 for none. Compressed code (-rdc objects, say) gives nothing."""
    bounds = {}
    for header in _CUBIN.finditer(binary):
        image = memoryview(binary)[header.start() :]
        try:
            flags, abi = struct.unpack_from("<I", image, 48)[0], image[8]
            capability = flags >> 8 & 0xFF if abi >= 8 else flags & 0xFF
            for name, content in _sections(image):
                if name.startswith(_KERNEL_INFO):
                    key = bounds_key(f"sm_{capability}", name.removeprefix(_KERNEL_INFO))
                    bounds[key] = _threads(content)
        except _NOT_ELF:
            continue  # the header survived compression, and the rest did not
    return bounds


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


def _threads(attributes: memoryview) -> int:
    position = 0
    while position < len(attributes):
        form, attribute, size = struct.unpack_from("<BBH", attributes, position)
        position += 4
        if form == _SIZED_FORMAT:
            if attribute in (_MAX_THREADS, _REQUIRED_THREADS):
                return int(math.prod(struct.unpack_from("<3I", attributes, position)))
            position += size
    return 0
