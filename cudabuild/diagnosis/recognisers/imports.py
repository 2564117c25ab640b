"""A module that was built, and does not load."""

import re

from cudabuild._util.demangling import demangled
from cudabuild._util.errors import Advice
from cudabuild.diagnosis import loading
from cudabuild.diagnosis.recogniser import Circumstances, Recogniser


def symbol_at_import(found: re.Match[str], known: Circumstances) -> Advice:
    symbol = found["symbol"] or found["versioned"] or found["on_macos"]
    user = (found["user"] or "").rpartition("/")[2]
    return loading.missing_symbol(demangled(symbol), user, found["version"] or found["owner"])


RECOGNISERS = (
    Recogniser(
        "library-at-import",
        "The import finds no library",
        r"(?<![\w+.-])(?P<file>lib[\w+.-]+?\.so[\d.]*): cannot open shared object file",
        lambda found, _: loading.missing_library(found["file"]),
    ),
    Recogniser(
        "symbol-at-import",
        "The import finds no symbol",
        r"(?:(?<!\S)(?P<user>\S+): )?(?<!error: )undefined symbol: (?P<symbol>[\w$]+)"
        r"(?:, version (?P<version>[\w.]+))?"
        r"|symbol (?P<versioned>\w+),? version \S+ not defined in file (?P<owner>\S+)"
        r"|[Ss]ymbol not found(?::| in flat namespace) [('\"]?_(?P<on_macos>\w+)",
        symbol_at_import,
    ),
    Recogniser(
        "old-libstdcxx",
        "The import finds an old libstdc++ or C library",
        r"(?<!\S)(?P<file>\S+): version [`'](?P<version>[\w.]+)' not found",
        lambda found, _: loading.missing_version(found["file"], found["version"]),
    ),
    Recogniser(
        "dll-at-import",
        "Windows cannot load the module",
        r"Error: DLL load failed(?: while importing \w+)?:(?!.*paging file)",
        cause="the module or a DLL that it needs is missing, or is of another version than at the "
        "build; Windows does not say which",
        fix="if torch compiles it at first use, see that build's output. Otherwise use a build for "
        "the installed torch and CUDA, import torch first, and give other DLLs' folders to "
        "os.add_dll_directory",
    ),
    Recogniser(
        "no-operator",
        "torch lacks a package's operator",
        r"Error: (?:operator|No such operator) (?!aten::)(\w+)::\w+"
        r"|'_OpNamespace' '(?!aten')(\w+)' object has no attribute",
        cause="no loaded library defines that operator of {0}. Many packages only warn when their "
        "library is missing, or was built for another torch",
        fix="look for such a warning, and install the package's release for this torch. `cudabuild "
        "doctor MODULE` shows what its library lacks",
    ),
    Recogniser(
        "not-built",
        "The compiled module is missing",
        r"Error: (?:No module named '(\w[\w.]*\._(?:C|ext)|[\w.]+_cuda)'"
        r"|cannot import name '(_C|_ext)')",
        cause="Python finds no compiled module {0}: it was not built for this Python, or a source "
        "folder hides the installed package",
        fix="run from outside the source folder; if that does not help, install the package again "
        "with pip install -v, and see that it compiles the module",
    ),
    Recogniser(
        "no-init-function",
        "The module has another name inside",
        r"does not define module export function \(PyInit_(?P<name>\w+)\)",
        cause="the file is named for the module {name}, but its code defines none of that name",
        fix="name it {name} in PYBIND11_MODULE; load a plain library with ctypes or "
        "torch.ops.load_library",
    ),
    Recogniser(
        "numpy-abi",
        "The module was built for another NumPy",
        r"compiled using NumPy 1\.x cannot be run in|numpy\.dtype size changed, may indicate"
        r"|Error: _ARRAY_API not found",
        cause="a module was built for another major version of NumPy than the one installed",
        fix='upgrade that module, or build it again; for an old one, pip install "numpy<2"',
    ),
)
