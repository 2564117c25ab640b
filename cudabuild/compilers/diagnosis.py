"""Cause and fix for the compiler failures whose own message gives neither."""

import re

from cudabuild._util.errors import Advice

_KILLED = re.compile(
    r"died due to signal 9|Killed signal terminated|^Killed\b|out of memory", re.MULTILINE
)
_HOST_REJECTED = re.compile(r"unsupported (?:GNU|clang) version[^\n]*")
_LIBC_CLASH = re.compile(r"mathcalls\.h.*exception specification is incompatible")
_PTX_VERSION = re.compile(r"Unsupported \.version ([\d.]+); current version is '([\d.]+)'")
_PTX_DEBUG = re.compile(
    r"ptxas.*(?:Parsing error near '(?:\.loc|\.section|function_name|inlined_at|\.debug)"
    r"|Feature .*(?:\.loc|\.section|debug).* requires PTX ISA)"
)
_UNSUPPORTED_ARCH = re.compile(r"Unsupported gpu architecture '(\w+)'")
_NO_SPACE = re.compile(r"No space left on device")

_KILLED_ADVICE = Advice(
    "a compile was killed, most likely for lack of memory",
    "run fewer at once: CUDABUILD_JOBS=1 under setuptools, -j1 for other build tools",
)


def diagnose(
    status: int, output: str, version: str | None, ptxas_version: str | None = None
) -> Advice | None:
    nvcc = f"nvcc {version}" if version else "nvcc"
    if status == 137 or _KILLED.search(output):
        return _KILLED_ADVICE
    if rejected := _HOST_REJECTED.search(output):
        return Advice(
            f"{nvcc} rejects the host compiler: {rejected[0].split(' The nvcc flag')[0]}",
            "set CUDAHOSTCXX to an older compiler, such as g++-12, or use a newer toolkit",
        )
    if _LIBC_CLASH.search(output):
        return Advice(
            f"the headers of {nvcc} clash with this system's C library",
            "use a newer toolkit, or a host compiler with an older sysroot (conda-forge's)",
        )
    if mixes_versions(output):
        ptx = _PTX_VERSION.search(output)
        wrote = f"PTX {ptx[1]}, but" if ptx else "debug directives that are too new for"
        reads = f" reads only up to PTX {ptx[2]}" if ptx else ""
        return Advice(
            f"the front end of {nvcc} wrote {wrote} ptxas {ptxas_version or '(version unknown)'}"
            f"{reads}: the toolkit's parts come from different releases",
            'install them together, as with pip install "cuda-toolkit[nvcc,cudart,cccl]", '
            "which pins nvidia-nvvm and nvidia-cuda-nvcc to one release",
        )
    if arch := _UNSUPPORTED_ARCH.search(output):
        return Advice(
            f"{nvcc} cannot build {arch[1]}",
            "choose from `nvcc --list-gpu-code`, or use a toolkit that has it",
        )
    if _NO_SPACE.search(output):
        return Advice("the disk is full", "free some space in the build folder and in TMPDIR")
    if status == 139:
        return Advice(
            f"{nvcc} crashed, which is a fault of the compiler",
            "use another release. CUDA 12.0 can crash with -lineinfo for sm_90",
        )
    return None


def mixes_versions(output: str) -> bool:
    return bool(_PTX_VERSION.search(output) or _PTX_DEBUG.search(output))
