"""From an extension to the compiler calls that build its objects."""

import os
import re
import shlex
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cudabuild._util import files
from cudabuild._util.argv import split_invocation
from cudabuild.compilers import caches
from cudabuild.compilers.nvcc import checked_command
from cudabuild.compilers.step import Step
from cudabuild.engine import cuda_flags, device_link
from cudabuild.engine.build_header import write_build_header
from cudabuild.flags import additions
from cudabuild.flags.command import parse_command
from cudabuild.flags.options import ARCH_OPTIONS
from cudabuild.integrations.setuptools.sdist import HEADER_SUFFIXES
from cudabuild.report.records import Record
from cudabuild.settings.config import Config, args_from, expand_sources
from cudabuild.settings.model import Extension

_CXX_SUFFIXES = (".cpp", ".cc", ".cxx", ".c++", ".C")
_US = "cudabuild"


class HostCompilers(NamedTuple):
    """Each as setuptools would run it: the program, then Python's and the user's flags."""

    c: list[str]
    cxx: list[str]


class Plan(NamedTuple):
    table: Extension
    cuda: cuda_flags.CudaPlan
    steps: list[Step]
    other_sources: list[str]  # left to setuptools, such as Cython's
    folder: Path
    warnings: list[str]


def host_compilers(compiler: Any) -> HostCompilers:
    c = list(compiler.compiler_so)
    cxx = getattr(compiler, "compiler_so_cxx", None)
    if not cxx:  # before setuptools 72.2
        cxx = [*compiler.compiler_cxx, *split_invocation(c).flags]
    return HostCompilers(c, list(cxx))


def plan_extension(
    table: Extension,
    cxx_only_flags: list[str],
    depends: list[str],
    compilers: HostCompilers,
    config: Config,
    workspace: Path,
) -> Plan:
    cwd = os.getcwd()
    sources = expand_sources(table.sources, Path(cwd), f"the extension {table.name}")
    cuda = cuda_flags.plan_cuda(
        table, config, cwd, split_invocation(compilers.cxx).program, workspace
    )
    variant = f"{sysconfig.get_config_var('SOABI')}-{config.settings.profile or 'release'}"
    folder = workspace / variant / _safe(table.name)
    write_build_header(folder / "include", cuda.toolkit.version, cuda.archs, config.settings)
    generated = f"-I{os.path.relpath(folder / 'include')}"
    launcher = caches.configured_launcher(config)
    warnings = list(cuda.warnings)
    steps, others = [], []
    for source in sources:
        suffix = os.path.splitext(source)[1]
        slot = folder / f"{_safe(os.path.basename(source))}-{files.digest(source)[:8]}"
        output = os.path.relpath(slot / f"{_safe(Path(source).stem)}.o")
        # A name that starts with a dash or an @ would be read as an option.
        tail = args_from(
            _US, generated, "-c", f"./{source}" if source[0] in "-@" else source, "-o", output
        )
        if suffix == ".cu":
            prefix, program, args = launcher, cuda.toolkit.nvcc, [*cuda.args, *tail]
        elif suffix in (".c", *_CXX_SUFFIXES):
            is_c = suffix == ".c"
            prefix, program, python_flags = split_invocation(compilers.c if is_c else compilers.cxx)
            flags = _host_flags(table, cxx_only_flags, python_flags, cuda, config, is_c=is_c)
            prefix, args = launcher or prefix, [*args_from(_US, *flags), *tail]
        else:
            others += [] if suffix in HEADER_SUFFIXES else [source]
            continue
        step = Step(
            compiler=program,
            args=args,
            cwd=cwd,
            is_cuda=suffix == ".cu",
            target=table.name,
            launcher=prefix,
            workspace=str(workspace),
            slot=str(slot),
            source=source,
            output=output,
            depends=depends,
        )
        warnings += checked_command(step, config)[1] if step.is_cuda else []
        steps.append(step)
    return Plan(table, cuda, steps, others, folder, warnings)


def device_link_step(
    plan: Plan, records: Sequence[Record], libraries: Sequence[str]
) -> Step | None:
    """`libraries` are static ones, which may hold relocatable device code too."""
    command = parse_command(plan.cuda.args)
    if any(record.relocatable for record in records):
        flags = device_link.link_flags(records)
    elif libraries and additions.is_relocatable(command):
        flags = [word for flag in command.find(*ARCH_OPTIONS) for word in flag.words]
        flags = [word.replace("lto_", "sm_") for word in flags] + ["-dlto"] * plan.table.lto
    else:
        return None
    host = command.find("-ccbin")
    slot = plan.folder / "device-link"
    output = os.path.relpath(slot / "device_link.o")
    inputs = [*(step.output or "" for step in plan.steps if step.is_cuda), *libraries]
    words = ["-dlink", "-Xcompiler=-fPIC", *flags]
    words += [
        word for flag in host[-1:] if flag.origin != "NVCC_PREPEND_FLAGS" for word in flag.words
    ]
    return Step(
        compiler=plan.cuda.toolkit.nvcc,
        args=args_from(_US, *words, *inputs, "-o", output),
        cwd=os.getcwd(),
        target=plan.table.name,
        workspace=str(plan.folder.parents[1]),
        slot=str(slot),
        output=output,
        depends=inputs,
    )


def _host_flags(
    table: Extension,
    cxx_only: list[str],
    python_flags: list[str],
    cuda: cuda_flags.CudaPlan,
    config: Config,
    *,
    is_c: bool,
) -> list[str]:
    users = shlex.split(
        " ".join(os.environ.get(name, "") for name in ("CFLAGS", "CXXFLAGS", "CPPFLAGS"))
    )
    # Python's own -g makes a pybind11 file half as slow again to compile.
    keeps_g = "-g" in users or config.settings.profile == "lineinfo"
    inherited = [flag for flag in python_flags if flag != "-g" or keeps_g]
    includes = cuda_flags.include_dirs(table)
    toolkit_includes = [
        *cuda.toolkit.include_dirs,
        *cuda_flags.library_headers(table, cuda.toolkit),
    ]
    flags = [
        *([] if is_c else [additions.STANDARD]),
        "-O3",  # setuptools drops Python's flags when CXXFLAGS is set
        *inherited,
        *(f"-I{folder}" for folder in includes),
        # Debian's toolkit lives in /usr/include, which as -isystem would break libstdc++.
        *(
            w
            for folder in toolkit_includes
            if folder != "/usr/include"
            for w in ("-isystem", folder)
        ),
        *(f"-D{macro}" for macro in cuda_flags.macros_of(table)),
        *(["-UNDEBUG"] if config.settings.profile == "debug" else []),
        *additions.host_settings_flags(config),
        *table.cxx_flags,
        *cxx_only,
    ]
    return [flag for flag in flags if not (is_c and re.match(r"-std=(c|gnu)\+\+", flag))]


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)[:80]
