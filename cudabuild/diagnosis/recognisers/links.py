"""Failures of the device link and of the host link."""

import re

from cudabuild._util.demangling import demangled
from cudabuild._util.errors import Advice
from cudabuild.diagnosis import libraries, symbols
from cudabuild.diagnosis.recogniser import Circumstances, Recogniser, part, saying


def missing_library(found: re.Match[str], known: Circumstances) -> Advice:
    name = part(found)
    library = libraries.with_name(name)
    fix = library.how_to_install(known.release) if library else "add its folder to library-dirs"
    return Advice(
        f"the linker finds neither lib{name}.so nor lib{name}.a{known.origin_of(f'-l{name}')}", fix
    )


def undefined_symbol(found: re.Match[str], known: Circumstances) -> Advice:
    name = demangled(part(found))
    cause, fix = symbols.most_likely(name)
    return Advice(f"{name} is undefined: {cause}", fix)


def needs_rdc(found: re.Match[str], known: Circumstances) -> Advice:
    return Advice(
        f"{demangled(found['name'])} is device code of another file, and each is compiled alone",
        "set rdc = true (in CMake, RDC), or define it in a header",
    )


def missing_from_device_link(found: re.Match[str], known: Circumstances) -> Advice:
    return Advice(
        f"no relocatable object defines the device code {demangled(found['name'])}",
        "list its source, or build its library with -rdc=true for the same archs",
    )


RECOGNISERS = (
    Recogniser(
        "needs-rdc",
        "Device code calls into another file",
        r"Unresolved extern function '(?P<name>[^']+)'",
        needs_rdc,
    ),
    Recogniser(
        "device-launch",
        "A kernel launches a kernel",
        r"kernel launch from __device__ or __global__ functions requires separate compilation",
        saying("a launch in device code needs relocatable code", "set rdc = true (in CMake, RDC)"),
    ),
    Recogniser(
        "device-link",
        "The device link lacks a function",
        r"nvlink error *: Undefined reference to '(?P<name>[^']+)'",
        missing_from_device_link,
    ),
    Recogniser(
        "callee-registers",
        "A callee needs more registers than its kernel may have",
        r"with max regcount of (?P<cap>\d+) calls function .* with regcount of (?P<used>\d+)",
        saying(
            "a kernel's launch bounds allow {cap} registers, and a function of another file "
            "takes {used}",
            "add -maxrregcount={cap} to nvcc-flags, set lto = true, or loosen the bounds",
        ),
    ),
    Recogniser(
        "relocation-overflow",
        "The module is too large to link",
        r"relocation truncated to fit: R_|relocation R_\w+ out of range|relocation overflow"
        r"|PC-relative offset overflow",
        saying(
            "the module is larger than the 2 GiB that the linker can span, as with device code "
            "for many archs",
            'build fewer archs (CUDABUILD_ARCHS), add "--compress-mode=size" to nvcc-flags, or '
            "split the module",
        ),
    ),
    Recogniser(
        "not-pic",
        "A library is not position-independent",
        r"(?P<file>[^\s:]+): relocation R_\w+ against .*recompile with -fPIC",
        saying(
            "{file} was not compiled for a shared library",
            "build it with -fPIC, under nvcc -Xcompiler=-fPIC, under CMake "
            "POSITION_INDEPENDENT_CODE",
        ),
    ),
    Recogniser(
        "missing-library",
        "The linker finds no library",
        r"(?:cannot find|unable to find library) -l([\w.+-]+)",
        missing_library,
    ),
    Recogniser(
        "defined-twice",
        "A function is defined twice",
        r"[mM]ultiple definition of [`'](?P<name>[^']+)'",
        saying(
            "several sources define {name}",
            "make it inline if a header defines it; list no source that another includes",
        ),
    ),
    Recogniser(
        "undefined-symbol",
        "A symbol is undefined",
        r"undefined reference to `([^']+)'|undefined (?:hidden )?symbol: ([^\s,]+(?:\(.*\))?)",
        undefined_symbol,
    ),
)
