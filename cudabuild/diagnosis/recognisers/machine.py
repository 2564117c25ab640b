"""Failures of the machine and of the toolkit."""

import re

from cudabuild._util.errors import Advice
from cudabuild.diagnosis.recogniser import Circumstances, Recogniser, line_of

MIXED_VERSIONS = (
    r"Unsupported \.version (?P<wrote>[\d.]+); current version is '(?P<reads>[\d.]+)'"
    r"|ptxas.*(?:Parsing error near '(?:\.loc|\.section|function_name|inlined_at|\.debug)"
    r"|Feature .*(?:\.loc|\.section|debug).* requires PTX ISA)"
)

# A shell prints only "Killed" or "Segmentation fault", for any program. These show a compile.
_COMPILE_COMMAND = (
    r"(?:nvcc|[cg]\+\+|gcc|clang\+*)(?:-\d+|\.exe)?\"? (?!.*(?:&&|; )).*\.(?:cu|c\w*)\b"
)
_COMPILE_FAILED = (
    r"FAILED: .*\.o(?:bj)?\b|\*\*\* .*\.o(?:bj)?\]|error: command '.*(?:nvcc|\+\+|gcc)' failed"
    r"|ninja: build stopped"
)
_LINES_AROUND = 3
_OTHER_HOST = "set CUDAHOSTCXX (for torch's own build, CC and CXX) to"


def _ended_a_compile(found: re.Match[str], known: Circumstances) -> bool:
    if known.is_live or not found["by_a_shell"]:
        return True
    before = found.string[: found.start()].split("\n")[-2:]
    after = found.string[found.start() :].split("\n")[:_LINES_AROUND]
    return any(re.search(_COMPILE_COMMAND, line) for line in (*before, line_of(found))) or any(
        re.search(_COMPILE_FAILED, line) for line in (*before, line_of(found), *after)
    )


def killed(found: re.Match[str], known: Circumstances) -> Advice | None:
    if not _ended_a_compile(found, known):
        return None
    return Advice(
        "a compile was killed, most likely for lack of memory",
        "run fewer at once: CUDABUILD_JOBS=1 under setuptools, MAX_JOBS=1 for torch's own build, "
        "-j1 for other build tools",
    )


def crash(found: re.Match[str], known: Circumstances) -> Advice | None:
    if not _ended_a_compile(found, known):
        return None
    if found["host"] or (known.is_live and not known.version):
        cause = "the host compiler crashed, which is a fault of the compiler"
        return Advice(cause, f"{_OTHER_HOST} another release")
    if found["on_windows"]:
        return Advice(
            "nvcc's front end crashed, as it does with a 32-bit cl.exe",
            "build in the x64 Native Tools prompt; if you do, use another release of the toolkit",
        )
    is_nvcc = known.version or not found["by_a_shell"]
    return Advice(
        f"{known.nvcc if is_nvcc else 'a compiler'} crashed, which is a fault of the compiler",
        "use another release. CUDA 12.0 can crash with -lineinfo for sm_90",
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
        r"' died due to signal 9|Killed signal terminated|error: Killed \(program cc1"
        r"|(?:cc1\w*|LLVM ERROR|[Cc]atastrophic error): out of memory|virtual memory exhausted"
        r"|ptxas fatal *: Memory allocation failure|error C1060|(?P<by_a_shell>\bKilled\b)",
        killed,
    ),
    Recogniser(
        "disk-full",
        "The disk is full",
        r"No space left on device",
        cause="the disk is full",
        fix="free some space in the build folder and in TMPDIR",
    ),
    Recogniser(
        "host-too-new",
        "nvcc rejects the host compiler",
        r"(?P<said>unsupported (?:GNU|clang) version.*?|version of \S+ \([\d.]+\) is greater than "
        r"the maximum required version by CUDA.*?)(?: The nvcc flag|\. Please make|$)",
        cause="{nvcc} rejects the host compiler: {said}",
        fix=f"{_OTHER_HOST} an older compiler that it takes, or use a newer toolkit",
    ),
    Recogniser(
        "host-too-old",
        "The host compiler is too old",
        r"error.*with a too old version of (?:GCC|Clang)"
        r"|version of \S+ \([\d.]+\) is less than the minimum required version by CUDA"
        r"|unrecognized command.line option '-std=(?:c|gnu)\+\+(?:14|17|20)'",
        cause="the host compiler is too old for this code",
        fix=f"install a newer g++ that the toolkit takes, and {_OTHER_HOST} it",
    ),
    Recogniser(
        "visual-studio",
        "The toolkit does not fit Visual Studio",
        r"unsupported Microsoft Visual Studio version|STL1002: Unexpected compiler version",
        cause="this toolkit does not work with this release of Visual Studio's compiler",
        fix="use a newer toolkit (Visual Studio 17.10 needs CUDA 12.4), or install an older MSVC "
        "toolset and choose it with vcvars64.bat -vcvars_ver=14.29",
    ),
    Recogniser(
        "no-msvc",
        "There is no cl.exe",
        r"Cannot find compiler 'cl\.exe'|error: Microsoft Visual C\+\+ .* is required"
        r"|Command '\['where', 'cl'\]' returned|command 'cl(?:\.exe)?' failed: None"
        r"|Error: Compiler: cl is not found",
        cause="Visual Studio's C++ compiler is not installed, or is not on PATH",
        fix="install its C++ build tools, and build in the x64 Native Tools prompt",
    ),
    Recogniser(
        "no-compiler",
        "There is no host compiler",
        r"(?:^|[\s'/-])(?:gcc|[cg]\+\+)'?(?: failed)?: (?:No such file|(?:command )?not found)"
        r"|Command '\['which', '[cg]\+\+'\]' returned|Error: Failed to find C compiler"
        r"|No CMAKE_CXX_COMPILER could be found",
        cause="the host compiler is not installed, or is not on PATH",
        fix="install gcc and g++ (on Debian and Ubuntu, build-essential), or correct CC and CXX",
    ),
    Recogniser(
        "no-cxx",
        "There is no C++ compiler",
        r"(?:cannot execute|error trying to exec) 'cc1plus'",
        cause="gcc is installed without the g++ of its version",
        fix="install that g++, or set CUDAHOSTCXX to one that is installed",
    ),
    Recogniser(
        "no-cicc",
        "The toolkit lacks a program",
        r"\b(?P<program>cicc|cudafe\+\+|ptxas|fatbinary): (?:(?:command )?not found|No such file)",
        cause="nvcc does not find {program}, which is a part of its toolkit",
        fix="call the nvcc in the toolkit's own bin folder, not a copy or a link; if you do, "
        "install the toolkit again",
    ),
    Recogniser(
        "libc-clash",
        "The toolkit clashes with the C library",
        r"mathcalls\.h.*exception specification is incompatible"
        r'|/usr/include/.*identifier "(?:_Float\d+x?|__builtin_dynamic_object_size)" is undefined',
        cause="the headers of {nvcc} clash with this system's C library",
        fix="use a newer toolkit, or a host compiler with an older sysroot (conda-forge's)",
    ),
    Recogniser(
        "std-function",
        "nvcc cannot read g++ 11's headers",
        r"std_function\.h:\d+:\d+: error: parameter packs not expanded",
        cause="nvcc before 11.6.2 cannot read the <functional> of g++ 11.2 and newer. Ubuntu "
        "22.04's own nvcc is 11.5",
        fix=f"put a newer toolkit first on PATH and in CUDA_HOME, or {_OTHER_HOST} g++ 10",
    ),
    Recogniser(
        "pybind11-cast",
        "nvcc cannot read pybind11",
        r"pybind11.*cast\.h:\d+:\d+: error: expected template-name before '<'",
        cause="early releases of nvcc 12 with g++ 12 cannot read cast_op in an older pybind11",
        fix=f"use a newer toolkit or pybind11 (torch has its own), or {_OTHER_HOST} g++ 11",
    ),
    Recogniser(
        "mixed-versions", "The toolkit's parts differ in version", MIXED_VERSIONS, mixed_versions
    ),
    Recogniser(
        "crash",
        "The compiler crashes",
        r"' died due to signal 11|(?P<on_windows>'cudafe\+\+' died with status 0xC0000005)"
        r"|(?P<host>(?:internal compiler error|unable to execute command): Segmentation fault)"
        r"|(?P<by_a_shell>Segmentation fault)",
        crash,
    ),
)
