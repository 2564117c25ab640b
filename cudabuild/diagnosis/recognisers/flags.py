"""Flags that a compiler refuses or needs."""

import difflib
import os
import re

from cudabuild._util.errors import Advice
from cudabuild.diagnosis.recogniser import Circumstances, Recogniser, part
from cudabuild.flags import options

_FOR_THE_HOST = re.compile(
    r"-(?:[WfmO]|g\w|p(?:thread|ipe|edantic)|std=gnu|rdynamic|iquote|static)"
)


_LINKS = ("-Wl,", "-rdynamic", "-static")
_TOOLKITS = {
    "CUDA 11": "35 37",
    "CUDA 12": "50 52 53 60 61 62 70 72",
    "CUDA 11.1 or newer": "80 86",
    "CUDA 11.8 or newer": "89",
    "CUDA 12.0 or newer": "90",
    "CUDA 12.8 or newer": "100 120",
    "CUDA 12.9 or newer": "103 121",
    "CUDA 13.0 or newer": "110",
}


def refused_option(found: re.Match[str], known: Circumstances) -> Advice | None:
    flag = {"option": "{}", "level": "-O{}", "standard": "-std={}", "error": "-Werror"}[
        found.lastgroup or "option"
    ].format(part(found))
    compilers = (
        name for name in ("CXX", "CC") if os.path.basename(os.environ.get(name, "")) == "nvcc"
    )
    if known.is_live and (variable := next(compilers, None)):
        fix = f"unset {variable}; cudabuild runs nvcc for .cu files by itself"
        return Advice(f"{variable} is nvcc, but it must name the host compiler", fix)
    named = flag + known.origin_of(flag.removeprefix("-std="))
    if flag.startswith("-std=c++"):
        return Advice(f"{known.nvcc} does not know {named}", _for_standard(flag))
    if _FOR_THE_HOST.match(flag) and flag.partition("=")[0] not in {*options.NVCC} - {
        "-Werror",
        "-std",
    }:
        setting = "link-flags" if flag.startswith(_LINKS) else "cxx-flags"
        escaped = flag.replace(",", "\\,")
        fix = f"write it as -Xcompiler={escaped}, or move it to {setting}"
        fix = f"write {flag.replace('gnu', 'c')}" if flag.startswith("-std") else fix
        return Advice(f"{named} is a flag of the host compiler, and it reached nvcc", fix)
    if flag.lstrip("-") == "generate-dependencies-with-compile":  # torch adds it
        return Advice(f"{known.nvcc} is too old for {named}", "set CUDA_HOME to a newer toolkit")
    close = difflib.get_close_matches(head := flag.partition("=")[0], options.NVCC, n=1, cutoff=0.8)
    if close == [head]:
        return Advice(
            f"{known.nvcc} is too old for {named}", "use a newer toolkit, or drop the flag"
        )
    fix = (
        f"did you mean {close[0]}?" if close else f"if it is the host compiler's: -Xcompiler={flag}"
    )
    return Advice(f"{known.nvcc} has no option {named}", fix)


def _for_standard(flag: str) -> str:
    if release := {"-std=c++14": 9, "-std=c++17": 11, "-std=c++20": 12}.get(flag):
        return f"use CUDA {release} or newer: put it first on PATH, and in CUDA_HOME"
    return "use -std=c++17 or -std=c++20 for .cu files"


def option_for_nvcc(found: re.Match[str], known: Circumstances) -> Advice | None:
    flag = part(found)
    if flag.partition("=")[0] not in options.NVCC:
        return None
    return Advice(
        f"{flag}{known.origin_of(flag)} is a flag of nvcc, and it reached the host compiler",
        'move it to nvcc-flags, or under "nvcc" in extra_compile_args; '
        "if it is there, this nvcc is too old for it",
    )


def unknown_arch(found: re.Match[str], known: Circumstances) -> Advice:
    arch = part(found)
    number = re.sub(r"^\D*|\D*$", "", arch)
    toolkit = next((name for name, archs in _TOOLKITS.items() if number in archs.split()), None)
    return Advice(
        f"{known.nvcc} cannot build {arch}{known.origin_of(arch)}",
        f"use {toolkit or 'a toolkit that has it'}, or choose from `nvcc --list-gpu-code`, as in "
        "CUDABUILD_ARCHS=80 (for torch's own build, TORCH_CUDA_ARCH_LIST=8.0)",
    )


def old_standard(found: re.Match[str], known: Circumstances) -> Advice:
    given = known.command.find("-std")[-1:] if known.command else []
    return Advice(
        f"a header needs C++{part(found)}"
        + "".join(f", and the file has {flag}" for flag in given),
        f"drop the project's own -std flags, or raise them to -std=c++{part(found)}",
    )


RECOGNISERS = (
    Recogniser(
        "unknown-arch",
        "nvcc does not know an arch",
        r"Unsupported gpu architecture '(\w+)'"
        r"|Value '(\w+)' is not defined for option 'gpu-(?:architecture|name)'",
        unknown_arch,
    ),
    Recogniser(
        "host-flag",
        "nvcc refuses a flag",
        r"nvcc fatal *: (?:Unknown option '(?P<option>[^']+)'|'(?P<level>fast|s|g"
        r"|z)': expected a number"
        r"|Value '(?P<standard>[^']+)' is not defined for option 'std'"
        r"|Value '(?P<error>[^']+)' is not defined for option 'Werror')",
        refused_option,
    ),
    Recogniser(
        "nvcc-flag",
        "The host compiler gets a flag of nvcc",
        r"error: (?:unrecognized command.line option|unknown argument:"
        r"|unsupported option) '([^']+)'",
        option_for_nvcc,
    ),
    Recogniser(
        "old-standard",
        "The language standard is too old",
        r"error.*C\+\+ ?(\d\d) or later|error.*(?:requires|need) (?:at least )?C\+\+ ?(\d\d)",
        old_standard,
    ),
    Recogniser(
        "extended-lambda",
        "A lambda is marked `__device__`",
        r"annotation on lambda requires --(?:expt-)?extended-lambda",
        cause="a lambda in host code is marked __device__",
        fix='add "--extended-lambda" to nvcc-flags',
    ),
    Recogniser(
        "relaxed-constexpr",
        "Device code calls a constexpr host function",
        r"error.*calling a constexpr __host__ function",
        cause="device code calls a constexpr function of the host, such as std::min",
        fix='add "--expt-relaxed-constexpr" to nvcc-flags, or use cuda::std',
    ),
)
