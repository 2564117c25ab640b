"""Errors in the source code."""

import re

from cudabuild._util.demangling import demangled
from cudabuild._util.errors import Advice
from cudabuild.diagnosis import libraries, pytorch
from cudabuild.diagnosis.recogniser import Circumstances, Recogniser, part, saying

# For messages that name an instruction or a type, but not the arch that has it.
_NEEDS_ARCH = {
    "wgmma": "90a",
    "setmaxnreg": "90a",
    "tcgen05": "100a",
    "bfloat": "80",
    "(float": "90",
}


def missing_header(found: re.Match[str], known: Circumstances) -> Advice | None:
    header = part(found)
    if header == "Python.h":
        return Advice(
            "this Python's headers are not installed", "install python3-dev or python3-devel"
        )
    if advice := pytorch.missing_header(header):
        return advice
    if header.startswith("nanobind/"):
        return Advice(f"{header} is nanobind's", 'set bindings = "nanobind" (in CMake, NANOBIND)')
    if header == "nvToolsExt.h":
        return Advice("CUDA 12.9 removed NVTX 2", "include <nvtx3/nvToolsExt.h>, and link nothing")
    if library := libraries.with_header(header):
        listed = f', and name "{library.link_name}" in libraries' if library.link_name else ""
        return Advice(
            f"{header} belongs to {library.title}, which is not installed or not on the include "
            "path",
            library.how_to_install(known.release)
            + ("" if library.link_name == "cudart" else listed),
        )
    return Advice(
        f"{header} is in none of the include folders",
        "add its folder to include-dirs; if a submodule has it: git submodule update --init",
    )


def too_much_shared(found: re.Match[str], known: Circumstances) -> Advice:
    used, most = (int(found[name], 16) for name in ("used", "most"))
    return Advice(
        f"{demangled(found['name'])} has {used} bytes of static shared memory, of {most} allowed",
        "use less, or make it extern __shared__ and raise "
        "cudaFuncAttributeMaxDynamicSharedMemorySize",
    )


def newer_arch(found: re.Match[str], known: Circumstances) -> Advice | None:
    """For the messages that say by themselves that the arch is too old."""
    if advice := fails_on_some_archs(found, known):
        return advice
    if known.try_archs:  # it fails on every arch, so the message means something else
        return None
    line = found.string[found.string.rfind("\n", 0, found.start()) + 1 : found.end()]
    implied = (arch for word, arch in _NEEDS_ARCH.items() if word in line)
    needed = found.groupdict().get("needed") or next(implied, "")
    failed = re.search(r"compute_(\d+)\.(?:ptx|cpp1)|\.target 'sm_(\w+)'", found.string)
    which = f"sm_{part(failed)}" if failed else "the oldest arch that is built"
    if not needed:
        fix = f"take {which} out of archs, or guard that code with #if __CUDA_ARCH__"
        return Advice(f"the code needs another GPU, and failed for {which}", fix)
    wanted = f"sm_{needed}" if needed.endswith("a") else f"sm_{needed} or newer"
    return Advice(f"the code needs {wanted}, and failed for {which}", _leaving_out([needed]))


def fails_on_some_archs(found: re.Match[str], known: Circumstances) -> Advice | None:
    if not known.try_archs or not (tried := known.try_archs()):
        return None
    failing, working = tried
    where = known.origin_of(f"compute_{failing[0]}") or known.origin_of(f"sm_{failing[0]}")
    return Advice(
        f"the code compiles for sm_{working[0]}, but not for "
        f"{', '.join(f'sm_{arch}' for arch in failing)}{where}",
        _leaving_out(working),
    )


def _leaving_out(archs: list[str]) -> str:
    listed = ", ".join(f'"{arch}"' for arch in archs)
    return (
        f"set archs = [{listed}] in [tool.cudabuild], or CUDABUILD_ARCHS={','.join(archs)}; "
        "or guard that code with #if __CUDA_ARCH__"
    )


RECOGNISERS = (
    Recogniser(
        "missing-header",
        "A header is missing",
        r"fatal error: (\S+): No such file or directory|fatal error: '(\S+)' file not found"
        r"|Cannot open include file: '(\S+)'",
        missing_header,
    ),
    Recogniser(
        "cuda-in-cpp",
        "A C++ file holds CUDA code",
        r"\.(?:cpp|cc|cxx|c|h|hpp|cuh):\d+:\d+: error: (?:expected (?:primary-)?expression.*\n.*<<<"
        r"|(?:use of undeclared identifier |unknown type name )?'(?:__global__|__device__"
        r"|threadIdx|blockIdx|__syncthreads)')",
        saying(
            "the host compiler met a kernel or its launch, which only nvcc knows",
            "name that file .cu, or move the code to one and call it through a plain function",
        ),
    ),
    Recogniser(
        "missing-cstdint",
        "`uint32_t` is undefined",
        r'error: (?:identifier|namespace "std" has no member) "u?int(?:\d+|ptr)_t"'
        r"|error: 'u?int(?:\d+|ptr)_t' (?:does not name|was not declared|has not been"
        r"|is not a member)",
        saying(
            "the file relies on another header to bring <cstdint>, and newer ones do not",
            'include <cstdint> there, or add "-include", "cstdint" to the flags',
        ),
    ),
    Recogniser(
        "device-properties",
        "`cudaDeviceProp` lacks a member",
        r"cudaDeviceProp['\"]? has no member (?:named )?['\"](?P<member>\w*[cC]lockRate"
        r"|computeMode|deviceOverlap"
        r"|kernelExecTimeoutEnabled|cooperativeMultiDeviceLaunch|maxTexture1DLinear|singleToDoublePrecisionPerfRatio)",
        saying(
            "CUDA 13 removed {member} from cudaDeviceProp",
            'ask cudaDeviceGetAttribute, or build with CUDA 12: requires-toolkit = "<13"',
        ),
    ),
    Recogniser(
        "cccl-member",
        "Thrust or CUB lacks a name",
        r'namespace "(?P<library>thrust|cub)(?:::\w+)*" has no member "(?P<member>\w+)"',
        saying(
            "no header that the file includes declares {library}::{member} in this toolkit",
            "include its own header; if CUDA 13 removed it, cuda:: or cuda::std:: has its "
            "successor",
        ),
    ),
    Recogniser(
        "torch-dispatch",
        "`AT_DISPATCH` refuses `type()`",
        pytorch.TYPE_FOR_DISPATCH,
        saying(
            "PyTorch's AT_DISPATCH macros no longer take a tensor's type()",
            "write scalar_type() there, as in AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), ...)",
        ),
    ),
    Recogniser("torch-name", "PyTorch lacks a name", pytorch.REMOVED_NAME, pytorch.removed_name),
    Recogniser(
        "half-operators",
        "Operators on halves are missing",
        r"no operator \S+ matches these operands.*\n(?:.*\n){0,2}?.*operand types are: "
        r".*(?:__)?half"
        r"|no suitable (?:constructor exists to convert"
        r'|conversion function) from.*"(?:const )?(?:__)?half"',
        saying(
            "PyTorch's flags turn off the operators and conversions of __half",
            'add "-U__CUDA_NO_HALF_OPERATORS__" and "-U__CUDA_NO_HALF_CONVERSIONS__" to the nvcc '
            "flags",
        ),
    ),
    Recogniser(
        "newer-arch",
        "The code needs a newer arch",
        r"requires \.target sm_(?P<needed>\w+) or higher|not supported on \.target 'sm_"
        r'|overloaded function "atomicAdd".*\n(?:.*\n){0,2}?.*argument types are: '
        r"\((?:__nv_bfloat16|nv_bfloat16|float[24]|__half)",
        newer_arch,
    ),
    Recogniser(
        "too-much-shared",
        "A kernel has too much shared memory",
        r"Entry function '(?P<name>\S+)' uses too much shared data \((?P<used>0x\w+) bytes, "
        r"(?P<most>0x\w+) max\)",
        too_much_shared,
    ),
)
