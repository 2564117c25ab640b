"""Failures of the device link and of the host link."""

import re

from cudabuild._util.demangling import demangled
from cudabuild._util.errors import Advice
from cudabuild.diagnosis import libraries, symbols
from cudabuild.diagnosis.recogniser import Circumstances, Recogniser, part


def missing_library(found: re.Match[str], known: Circumstances) -> Advice:
    name = part(found)
    library = libraries.with_name(name)
    folder = "add its folder to library-dirs (for other builds, LIBRARY_PATH)"
    if name == "cuda":
        fix = f"the toolkit has a stub in lib64/stubs: {folder}; or install cuda-driver-dev"
    elif library:
        fix = f"{library.how_to_install(known.release)}; if it is installed, {folder}"
    else:
        fix = f"install its development package, or {folder}"
    return Advice(
        f"the linker finds neither lib{name}.so nor lib{name}.a{known.origin_of(f'-l{name}')}", fix
    )


def undefined_symbol(found: re.Match[str], known: Circumstances) -> Advice:
    name, _, version = part(found).replace("@@", "@").partition("@")
    name = demangled(name)
    if version.startswith(("GLIBC", "CXXABI")):
        return Advice(
            f"a library needs {name} of {version}, and the linker reads an older system library",
            "link with the compiler that built that library; in conda, use its gxx package",
        )
    cause, fix = symbols.most_likely(name)
    return Advice(f"{name} is undefined: {cause}", fix)


RECOGNISERS = (
    Recogniser(
        "device-link",
        "The device link lacks a function",
        r"nvlink error *: Undefined reference to '(?P<mangled>[^']+)'",
        cause="no relocatable object defines the device code {mangled}",
        fix="list its source, or build its library with -rdc=true for the same archs",
    ),
    Recogniser(
        "callee-registers",
        "A callee needs more registers than its kernel may have",
        r"with max regcount of (?P<cap>\d+) calls function .* with regcount of (?P<used>\d+)",
        cause="a kernel's launch bounds allow {cap} registers, and a function of another file "
        "takes {used}",
        fix="add -maxrregcount={cap} to nvcc-flags, set lto = true, or loosen the bounds",
    ),
    Recogniser(
        "relocation-overflow",
        "The module is too large to link",
        r"relocation truncated to fit: R_|relocation R_\w+ out of range|relocation overflow"
        r"|PC-relative offset overflow",
        cause="the module is larger than the 2 GiB that the linker can span, as with device code "
        "for many archs",
        fix='build fewer archs (CUDABUILD_ARCHS), add "--compress-mode=size" to nvcc-flags, or '
        "split the module",
    ),
    Recogniser(
        "not-pic",
        "A library is not position-independent",
        r"(?<![^\s:])(?P<file>[^\s:]+): relocation R_\w+ against .*recompile with -fPIC",
        cause="{file} was not compiled for a shared library",
        fix="build it with -fPIC, under nvcc -Xcompiler=-fPIC, under CMake "
        "POSITION_INDEPENDENT_CODE",
    ),
    Recogniser(
        "missing-library",
        "The linker finds no library",
        r"(?:cannot find|unable to find library|library not found for) -l([\w.+-]+)",
        missing_library,
    ),
    Recogniser(
        "missing-lib-file",
        "Visual Studio's linker finds no library",
        r"error LNK(?:1104|1181): .*'(?P<file>[^']+\.lib)'",
        cause="the linker does not find {file}",
        fix="build in the x64 Native Tools prompt; if the file is installed, add its folder to LIB",
    ),
    Recogniser(
        "defined-twice",
        "A function is defined twice",
        r"[mM]ultiple definition of [`'](?P<name>[^']+)'",
        cause="several sources define {name}",
        fix="make it inline if a header defines it; list no source that another includes",
    ),
    Recogniser(
        "undefined-symbol",
        "A symbol is undefined",
        r"undefined reference to [`']([^']+)'"
        r"|error: undefined (?:hidden )?symbol: ([^\s,(]+(?:\(.*\))?)",
        undefined_symbol,
    ),
)
