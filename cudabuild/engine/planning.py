"""From a target to the compiler calls that build its objects."""

import os
import re
import sysconfig
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from cudabuild._util import files
from cudabuild._util.argv import split_invocation
from cudabuild._util.errors import CudabuildError
from cudabuild.compilers import caches
from cudabuild.compilers.step import HostStep, NvccStep, Step
from cudabuild.engine.build_header import write_build_header
from cudabuild.engine.cuda_flags import CudaPlan, plan_cuda
from cudabuild.engine.host_flags import host_flags
from cudabuild.engine.target import C_SUFFIXES, HEADER_SUFFIXES, KNOWN_SUFFIXES, Target
from cudabuild.flags.host import parse_host_command
from cudabuild.settings.config import Config, args_from, expand_sources


class Plan(NamedTuple):
    target: Target
    cuda: CudaPlan
    compiles: list[Step]
    workspace: Path
    folder: Path  # the target's own, in the workspace


def plan_target(target: Target, config: Config, cwd: str, workspace: Path) -> Plan:
    name = target.extension.name
    sources = expand_sources(target.extension.sources, Path(cwd), f"the extension {name}")
    if unknown := [source for source in sources if not source.endswith(KNOWN_SUFFIXES)]:
        raise CudabuildError(
            f"the source {unknown[0]} of the extension {name} is not CUDA, C++ or C",
            "narrow the pattern, or name the file in depends",
        )
    library_dirs = [os.path.join(cwd, folder) for folder in target.library_dirs]
    extension = replace(target.extension, library_dirs=library_dirs)
    cuda = plan_cuda(extension, config, cwd, split_invocation(target.tools.cxx).program, workspace)
    variant = f"{sysconfig.get_config_var('SOABI')}-{config.settings.profile or 'release'}"
    plan = Plan(target, cuda, [], workspace, workspace / variant / _safe(name))
    write_build_header(plan.folder / "include", cuda.toolkit.version, cuda.archs, config.settings)
    compiled = (source for source in sources if not source.endswith(HEADER_SUFFIXES))
    return plan._replace(compiles=[_compile(source, plan, config) for source in compiled])


def _compile(source: str, plan: Plan, config: Config) -> Step:
    target, cuda, cwd = plan.target, plan.cuda, plan.cuda.command.cwd
    slot = plan.folder / f"{_safe(os.path.basename(source))}-{files.digest(source)[:8]}"
    output = os.path.relpath(slot / f"{_safe(Path(source).stem)}.o", cwd)
    generated = f"-I{os.path.relpath(plan.folder / 'include', cwd)}"
    # A name that starts with a dash or an @ would be read as an option.
    tail = [generated, "-c", f"./{source}" if source[0] in "-@" else source, "-o", output]
    launcher = caches.configured_launcher(config)
    step: Step
    if source.endswith(".cu"):
        command = cuda.command.adding(args_from("cudabuild", *tail))
        step = NvccStep(compiler=cuda.toolkit.nvcc, command=command, launcher=launcher)
    else:
        is_c = source.endswith(C_SUFFIXES)
        prefix, program, inherited = split_invocation(target.tools.c if is_c else target.tools.cxx)
        flags = host_flags(target, inherited, cuda, config, is_c=is_c)
        words = parse_host_command([*flags, *tail], cwd)
        step = HostStep(compiler=program, command=words, launcher=launcher or prefix)
    return replace(
        step,
        target=target.extension.name,
        workspace=str(plan.workspace),
        slot=str(slot),
        source=source,
        output=output,
        depends=target.depends,
    )


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)[:80]
