"""Kernels held as strings: the same policy and the same rows as for files."""

import os
import re
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from cudabuild import files
from cudabuild.compile import nvrtc
from cudabuild.compile.attribution import one_run
from cudabuild.compile.single_file import measure
from cudabuild.compile.step import Step
from cudabuild.documents import as_json
from cudabuild.errors import CudabuildError
from cudabuild.flags import additions, policy
from cudabuild.flags.command import Command, parse_command
from cudabuild.flags.options import ARCH_OPTIONS
from cudabuild.resources import cubin
from cudabuild.resources.assemble import assemble
from cudabuild.resources.model import Function, Kernel, ObjectInfo, Report
from cudabuild.resources.occupancy import with_occupancy
from cudabuild.resources.records import Bundle, Figures, Record
from cudabuild.settings.config import Config, args_from
from cudabuild.settings.loading import load_config, shell_args
from cudabuild.settings.model import ArchList
from cudabuild.toolchain import arch_choice, discovery
from cudabuild.toolchain.archs import Arch, gencode_flags
from cudabuild.toolchain.toolkit import Compiler, identify

Backend = Literal["nvcc", "nvrtc"]
Archs = str | int | float | Sequence[str | int | float]
_ORIGIN = "options"


@dataclass(frozen=True)
class Inspection:
    """What `inspect_source` found. Rows have the fields of report.json as attributes."""

    kernels: list[Kernel]
    functions: list[Function]
    log: str
    options: tuple[str, ...]
    _report: Report = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a report that `cudabuild baseline` and `cudabuild check` read."""
        files.write(Path(path), as_json(self._report))


def checked_options(options: str | Sequence[str]) -> tuple[str, ...]:
    """The options, repaired so that both nvcc and NVRTC take them. Raises PolicyError."""
    return tuple(nvrtc.one_word_options(_checked(options, load_config())))


def inspect_source(
    text: str,
    archs: Archs | None = None,
    options: str | Sequence[str] = (),
    backend: Backend = "nvcc",
    *,
    name: str = "kernel.cu",
    name_expressions: Sequence[str] = (),
) -> Inspection:
    """Compile CUDA source, with no GPU. `name_expressions` instantiate template kernels."""
    if backend not in ("nvcc", "nvrtc"):
        raise CudabuildError(f"there is no backend {backend!r}", 'use "nvcc" or "nvrtc"')
    config = load_config()
    command = _checked(options, config)
    wanted: ArchList | None = (
        archs if archs is None or isinstance(archs, str | int | float) else list(archs)
    )
    text = text.removeprefix("\ufeff")
    if backend == "nvrtc":
        report, log = measure_with_nvrtc(text, name, command, wanted, config, name_expressions)
    else:
        report, log = _measure_with_nvcc(text, name, command, wanted, config, name_expressions)
    report = with_occupancy(_from_source(report, f"<{name}>"), config.settings.block_size)
    repaired = tuple(nvrtc.one_word_options(command))
    return Inspection(report.kernels, report.functions, log, repaired, report)


def measure_with_nvrtc(
    text: str,
    name: str,
    command: Command,
    archs: ArchList | None,
    config: Config,
    expressions: Sequence[str] = (),
) -> tuple[Report, str]:
    compiler = Compiler(
        name="NVRTC", version="{}.{}".format(*nvrtc.release()), gpu_codes=nvrtc.supported_archs()
    )
    chosen = _archs(command, archs, config, compiler)
    bare = parse_command(command.without(*ARCH_OPTIONS), environ={})
    options = nvrtc.one_word_options(bare)
    injected = additions.figure_flags(bare, assembles=True, links=False)
    figures: list[Figures] = []
    bounds: dict[str, int] = {}
    logs = []
    relocatable = additions.is_relocatable(bare)
    for arch in chosen:
        target = arch.sm if arch.real else f"compute_{arch.name}"
        compiled = nvrtc.compile_text(
            text, name, [*options, *injected, f"-arch={target}"], expressions
        )
        logs.append(compiled.log)
        if not compiled.cubin:
            continue
        stand_alone = relocatable or bool(policy.device_debug(bare))
        found = one_run(compiled.log, arch.sm, f"compute_{arch.name}", stand_alone=stand_alone)
        if not found:
            raise CudabuildError(
                f"NVRTC gave no figures for {name}:\n{compiled.log}", "use the nvcc backend"
            )
        figures.append(found)
        bounds |= cubin.launch_bounds(compiled.cubin)
    info = ObjectInfo(
        source=name,
        toolkit=compiler.version,
        archs=[run.arch for run in figures],
        ptx=[f"compute_{arch.name}" for arch in chosen if arch.ptx],
        flags=[re.sub(r"(?<=^-I)/.*/", "<external>/", word) for word in options],
        unoptimized_by=policy.unoptimized_by(bare),
    )
    record = Record(
        kind="compile",
        info=info,
        output="",
        figures=figures,
        launch_bounds=bounds,
        relocatable=relocatable,
    )
    return assemble([Bundle(root="", whole_build=True, records=[record])]), "".join(logs)


def _checked(options: str | Sequence[str], config: Config) -> Command:
    args = (
        shell_args(options, _ORIGIN) if isinstance(options, str) else args_from(_ORIGIN, *options)
    )
    command = parse_command(args, environ={})
    # CuPy users write joined options as a matter of course, so the repair is silent here.
    for warning in policy.enforce(replace(command, repairs=[]), config):
        warnings.warn(warning, stacklevel=3)
    return command


def _archs(
    command: Command, archs: ArchList | None, config: Config, compiler: Compiler
) -> list[Arch]:
    own = [
        re.split(r"code=", flag.value or "")[-1].strip('[]"')
        for flag in command.find(*ARCH_OPTIONS)
    ]
    if own and archs is not None:
        raise CudabuildError("the architectures are set twice: by archs and in options", "keep one")
    if own or archs is not None:
        return arch_choice.resolve_archs(
            archs or " ".join(own), compiler, _ORIGIN if own else "archs"
        )
    return arch_choice.choose_archs(config, compiler).archs


def _measure_with_nvcc(
    text: str,
    name: str,
    command: Command,
    archs: ArchList | None,
    config: Config,
    expressions: Sequence[str],
) -> tuple[Report, str]:
    own_host = command.named_host_compiler
    host = own_host or discovery.choose_host_compiler(discovery.cxx_outside_a_build()).path
    toolkit = identify(discovery.find_nvcc(config).path, host)
    gencode = gencode_flags(_archs(command, archs, config, toolkit))
    uses = "".join(f"\nvoid* cudabuild_use_{n} = (void*)({e});" for n, e in enumerate(expressions))
    quoted = name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", " ")
    with tempfile.TemporaryDirectory(prefix="cudabuild-") as scratch:
        source = Path(scratch, "kernel.cu")
        source.write_text(f'#line 1 "{quoted}"\n{text}{uses}\n')
        added = [*gencode, *([] if own_host else ["-ccbin", host]), "-fatbin", str(source)]
        added += ["-o", f"{scratch}/kernel.fatbin"]
        args = [*command.without(*ARCH_OPTIONS), *args_from("cudabuild", *added)]
        step = Step(compiler=toolkit.nvcc, args=args, cwd=os.getcwd(), generated_dir=scratch)
        report, outcome = measure(step, config, name)
    return report, outcome.log


def _from_source(report: Report, source: str) -> Report:
    return replace(
        report,
        unmeasured=[replace(gap, source=source) for gap in report.unmeasured],
        objects=[replace(info, source=source) for info in report.objects],
        kernels=[replace(row, source=source) for row in report.kernels],
        functions=[replace(row, source=source) for row in report.functions],
    )
