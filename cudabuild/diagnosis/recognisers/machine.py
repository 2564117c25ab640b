"""Failures of the machine and of the toolkit."""

import re

from cudabuild._util.errors import Advice
from cudabuild.diagnosis.recogniser import Circumstances, Recogniser, saying

MIXED_VERSIONS = (
    r"Unsupported \.version (?P<wrote>[\d.]+); current version is '(?P<reads>[\d.]+)'"
    r"|ptxas.*(?:Parsing error near '(?:\.loc|\.section|function_name|inlined_at|\.debug)"
    r"|Feature .*(?:\.loc|\.section|debug).* requires PTX ISA)"
)


def mixed_versions(found: re.Match[str], known: Circumstances) -> Advice:
    wrote = (
        f"PTX {found['wrote']}, but" if found["wrote"] else "debug directives that are too new for"
    )
    reads = f" reads only up to PTX {found['reads']}" if found["reads"] else ""
    return Advice(
        f"the front end of {known.nvcc} wrote {wrote} ptxas "
        f"{known.ptxas_version or '(version unknown)'}{reads}: "
        "the toolkit's parts come from different releases",
        'install them together, as with pip install "cuda-toolkit[nvcc,cudart,cccl]", '
        "which pins nvidia-nvvm and nvidia-cuda-nvcc to one release",
    )


RECOGNISERS = (
    Recogniser(
        "killed",
        "A compile is killed",
        r"died due to signal 9|Killed signal terminated|(?:^|: (?:line \d+: +\d+ )?)Killed\b"
        r"|out of memory",
        saying(
            "a compile was killed, most likely for lack of memory",
            "run fewer at once: CUDABUILD_JOBS=1 under setuptools, -j1 for other build tools",
        ),
    ),
    Recogniser(
        "disk-full",
        "The disk is full",
        r"No space left on device",
        saying("the disk is full", "free some space in the build folder and in TMPDIR"),
    ),
    Recogniser(
        "host-too-new",
        "nvcc rejects the host compiler",
        r"(?P<said>unsupported (?:GNU|clang) version.*?)(?: The nvcc flag|$)",
        saying(
            "{nvcc} rejects the host compiler: {said}",
            "set CUDAHOSTCXX to an older compiler, such as g++-12, or use a newer toolkit",
        ),
    ),
    Recogniser(
        "no-cxx",
        "There is no C++ compiler",
        r"(?:cannot execute|error trying to exec) 'cc1plus'",
        saying(
            "gcc is installed without the g++ of its version",
            "install that g++, or set CUDAHOSTCXX to one that is installed",
        ),
    ),
    Recogniser(
        "libc-clash",
        "The toolkit clashes with the C library",
        r"mathcalls\.h.*exception specification is incompatible",
        saying(
            "the headers of {nvcc} clash with this system's C library",
            "use a newer toolkit, or a host compiler with an older sysroot (conda-forge's)",
        ),
    ),
    Recogniser(
        "mixed-versions", "The toolkit's parts differ in version", MIXED_VERSIONS, mixed_versions
    ),
    Recogniser(
        "crash",
        "The compiler crashes",
        r"died due to signal 11|Segmentation fault",
        saying(
            "{nvcc} crashed, which is a fault of the compiler",
            "use another release. CUDA 12.0 can crash with -lineinfo for sm_90",
        ),
    ),
)
