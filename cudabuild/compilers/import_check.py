"""Whether a linked module would import. It is read, and never loaded."""

import ctypes
import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path

from cudabuild._util import elf
from cudabuild._util.errors import Advice
from cudabuild._util.paths import installed, shown, some_of
from cudabuild.diagnosis import symbols
from cudabuild.toolchain import loader
from cudabuild.toolchain.loader import SharedObject

_MOST_EXPLAINED = 5
_INIT = "PyInit_"
# A build machine lacks these, and their symbols are known by name.
_OF_THE_DRIVER = ("libcuda.so", "libnvidia-ml.so")
_PRELOADED = re.compile(r"__(?:[almt]san|ubsan|sanitizer)_")
_SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")


class ImportCheck:
    def __init__(
        self, module: str, linked: Sequence[str] = (), sources: dict[str, str] | None = None
    ) -> None:
        """`linked` are the files that its link read, and `sources` those of its objects."""
        self._module, self._sources = SharedObject(module), sources or {}
        self._linked = list(loader.opened(p for p in linked if ".so" in os.path.basename(p)))
        self._symbols = self._module.elf.symbols(elf.DYNSYM)
        self.unfound: list[str] = []  # the libraries that might have held what is missing

    @property
    def is_python_module(self) -> bool:
        return bool(self._init_names())

    def problems(self, *, loads_here: bool = False) -> Iterator[Advice]:
        """If it `loads_here`, it also gets what this process has loaded for all to see."""
        expected, names = os.path.basename(self._module.path).partition(".")[0], self._init_names()
        if names and expected not in names and expected != "__init__":
            yield Advice(
                f"its file is named for the module {expected}, but its code defines "
                f"{some_of(names)}",
                f"name it {expected} in PYBIND11_MODULE or NB_MODULE, or rename the extension",
            )
        missing = sorted(
            n for n in self._undefined() if not (loads_here and _is_in_this_process(n))
        )
        evidence = _Objects(self._sources) if missing else None
        for symbol in missing[:_MOST_EXPLAINED]:
            assert evidence
            yield evidence.explain(symbol)
        if rest := missing[_MOST_EXPLAINED:]:
            yield Advice(
                f"also undefined: {some_of(list(map(symbols.demangled, rest)))}", "see above"
            )

    def out_of_reach(self) -> Iterator[Advice]:
        """Libraries that the link found, and that the import would not."""
        if any("ORIGIN" in folder for folder in self._module.run_paths):
            return  # where those lead shows only once it is installed
        for library in self._linked:
            name = library.soname
            is_loaded_first = name.startswith(_OF_THE_DRIVER) or "/torch/lib/" in library.path
            if (
                name in self._module.needed
                and not is_loaded_first
                and not loader.find_needed(name, self._module)
            ):
                folder = shown(os.path.dirname(library.path))
                yield Advice(
                    f"it needs {name}, which the import will not find in {folder}",
                    "add that folder to runtime-library-dirs, or ship the library with auditwheel",
                )

    def _init_names(self) -> list[str]:
        return [
            s.name.removeprefix(_INIT)
            for s in self._symbols
            if s.section and s.name.startswith(_INIT)
        ]

    def _undefined(self) -> set[str]:
        wanted = (s.name for s in self._symbols if not s.section and s.binding == elf.GLOBAL)
        tag = re.search(r"\.(cpython-[\w-]+)\.so$", self._module.path)
        is_ours = not tag or tag[1] == sysconfig.get_config_var("SOABI")
        missing = {
            n for n in wanted if not _PRELOADED.match(n) and (is_ours or not re.match("_?Py", n))
        }
        of_torch = any(name.startswith(("libtorch", "libc10")) for name in self._module.needed)
        first = installed("torch/lib/libtorch_global_deps.so") if of_torch else []
        folders = [str(f) for pattern in ("torch/lib", "nvidia/*/lib") for f in installed(pattern)]
        roots = [self._module, *loader.opened([os.path.realpath(sys.executable), *map(str, first)])]
        for library in loader.with_all_needed(roots, self._linked, folders):
            if not missing:
                break
            if isinstance(library, SharedObject):
                missing -= library.defining(missing)
            elif not library.startswith(_OF_THE_DRIVER):
                self.unfound.append(library)
            elif library in self._module.needed:
                missing = {name for name in missing if not re.match(r"cu[A-Z]|nvml", name)}
        return missing


class _Objects:
    """The module may be stripped, but its objects say who uses and who defines what."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources
        self._symbols = {sources[o.path]: o.elf.symbols() for o in loader.opened(sources)}

    def explain(self, symbol: str) -> Advice:
        name = symbols.demangled(symbol)
        users = [
            shown(f) for f, listed in self._symbols.items() if any(s.name == symbol for s in listed)
        ]
        cause, fix = (
            symbols.by_its_name(name)
            or self._from_the_code(symbol, name)
            or symbols.most_likely(name)
        )
        return Advice(
            f"{name}{f', used in {some_of(users)},' if users else ''} is undefined: {cause}", fix
        )

    def _from_the_code(self, symbol: str, name: str) -> Advice | None:
        bare, is_template = symbols.bare_name(name), "<" in name.partition("(")[0]
        for file, listed in self._symbols.items() if not is_template else ():
            for other in (s for s in listed if s.section and bare in s.name):
                if symbols.bare_name(theirs := symbols.demangled(other.name)) == bare:
                    return _mismatch(symbol, other, theirs, shown(file))
        folders = {os.path.dirname(source) for source in self._sources.values()}
        listed_files = set(map(os.path.realpath, self._sources.values()))
        definition = re.compile(rf"\b{re.escape(bare)}\s*\([^;{{}}]*\)[\w\s]*\{{".encode())
        for path in sorted(p for folder in folders for p in Path(folder).glob("*")):
            if (
                path.suffix not in _SOURCE_SUFFIXES
                or not path.is_file()
                or not definition.search(path.read_bytes())
            ):
                continue
            if os.path.realpath(path) not in listed_files:
                return Advice(
                    f"{shown(path)} defines it, and is not among the sources", "add it to them"
                )
            if is_template:
                cause = f"{shown(path)} defines that template, and never instantiates it"
                return Advice(cause, f"add this there: template {name};")
        return None


def _mismatch(symbol: str, other: elf.Symbol, theirs: str, file: str) -> Advice:
    if not other.binding:
        return Advice(
            f"{file} defines it for itself alone", "drop its static, or its anonymous namespace"
        )
    if symbol.startswith("_Z") != other.name.startswith("_Z"):
        linkage = "without" if other.name.startswith("_Z") else "with"
        return Advice(
            f'{file} defines it {linkage} extern "C", unlike its declaration',
            'declare it in one header that both files include, in an extern "C" block if one is C',
        )
    return Advice(
        f"{file} defines {theirs}, which differs",
        "declare it in one header that both files include",
    )


def _is_in_this_process(name: str) -> bool:
    try:
        return bool(ctypes.pythonapi[name])
    except AttributeError:
        return False
