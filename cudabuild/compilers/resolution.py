"""What a shared object would lack if this Python loaded it."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cudabuild._util import elf
from cudabuild._util.paths import installed
from cudabuild.diagnosis import loading
from cudabuild.toolchain import loader
from cudabuild.toolchain.loader import SharedObject

# A build machine has no driver, and its symbols are known by name.
_OF_THE_DRIVER = re.compile(r"cu[A-Z]|cuvid|nvml")
_PRELOADED = re.compile(r"__(?:[almt]san|ubsan|sanitizer)_")


class Resolution(NamedTuple):
    found: dict[str, SharedObject]  # by the name that they are needed by
    libraries: list[str]  # the missing ones, apart from the driver's
    symbols: set[str]
    versions: list[tuple[str, str]]  # a library's path, and a version that it lacks


def resolve(
    module: SharedObject,
    known: Sequence[SharedObject],
    is_own: Callable[[SharedObject], bool],
    folders: Sequence[str] = (),
) -> Resolution:
    """`known` libraries need no search. The symbols of those that are its own must resolve too."""
    python = list(loader.opened([os.path.realpath(sys.executable)]))
    folders = [*folders, *preloaded_folders()]
    needed = loader.all_needed([module, *python], known, folders)
    if any(map(loading.is_of_torch, needed)):
        # torch is imported first, so its libraries win over any that a run path leads to.
        lib = next(iter(installed("torch/lib")), None)
        torch = list(loader.opened(map(str, lib.glob("lib*.so*")))) if lib else []
        first = [each for each in torch if each.soname == "libtorch_global_deps.so"]
        loaded = filter(None, loader.all_needed(first, torch, folders).values())
        needed = loader.all_needed([module, *python, *first], [*torch, *loaded, *known], folders)
    found = {name: library for name, library in needed.items() if library}
    own = [module, *filter(is_own, found.values())]
    symbols = {
        symbol.name
        for each in own
        for symbol in each.elf.symbols(elf.DYNSYM)
        if not symbol.section and symbol.binding == elf.GLOBAL and not _PRELOADED.match(symbol.name)
    }
    for library in (module, *python, *found.values()):
        symbols -= library.defining(symbols) if symbols else set()
    direct = [name for each in own for name in each.needed]
    if any(loading.is_of_the_driver(name) and name not in found for name in direct):
        symbols = {name for name in symbols if not _OF_THE_DRIVER.match(name)}
    versions = [
        (found[name].path, version)
        for each in own
        for name, version in each.needed_versions
        if name in found and found[name].versions and version not in found[name].versions
    ]
    missing = [n for n in needed if n not in found and not loading.is_of_the_driver(n)]
    return Resolution(found, missing, symbols, versions)


def preloaded_folders() -> list[str]:
    """The loader does not search these, but packages load libraries from them by their paths."""
    return [str(f) for pattern in ("torch/lib", "nvidia/*/lib") for f in installed(pattern)]
