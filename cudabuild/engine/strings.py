"""Measure source that is held as a string, with nvcc or NVRTC."""

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from cudabuild._util.errors import CudabuildError
from cudabuild.analysis import completion
from cudabuild.analysis.assemble import assemble
from cudabuild.analysis.attribution import one_run
from cudabuild.compilers import nvrtc
from cudabuild.compilers.step import NvccStep
from cudabuild.engine.single_file import measure
from cudabuild.flags import additions, policy
from cudabuild.flags.command import Command, parse_command
from cudabuild.flags.options import ARCH_OPTIONS
from cudabuild.model.records import Bundle, Figures, Record
from cudabuild.model.report import ObjectInfo, Report
from cudabuild.settings.config import Config, args_from
from cudabuild.settings.model import ArchList
from cudabuild.toolchain import arch_choice
from cudabuild.toolchain.archs import Arch, gencode_flags
from cudabuild.toolchain.selection import select_toolkit
from cudabuild.toolchain.toolkit import Compiler

OPTIONS_ORIGIN = "options"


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
    bare = command.without(*ARCH_OPTIONS)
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
        (made := completion.Compiled(compiled.cubin)).complete([found])
        figures.append(found)
        bounds |= made.launch_bounds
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
    return assemble([Bundle(records=[record])]), "".join(logs)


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
            archs or " ".join(own), compiler, OPTIONS_ORIGIN if own else "archs"
        )
    return arch_choice.choose_archs(config, compiler).archs


def measure_with_nvcc(
    text: str,
    name: str,
    command: Command,
    archs: ArchList | None,
    config: Config,
    expressions: Sequence[str],
) -> tuple[Report, str]:
    selected = select_toolkit(config, ccbin=command.last("-ccbin"))
    toolkit, ccbin = selected.toolkit, ["-ccbin", selected.host.path] * selected.needs_ccbin
    gencode = gencode_flags(_archs(command, archs, config, toolkit))
    uses = "".join(f"\nvoid* cudabuild_use_{n} = (void*)({e});" for n, e in enumerate(expressions))
    quoted = name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", " ")
    with tempfile.TemporaryDirectory(prefix="cudabuild-") as scratch:
        source = Path(scratch, "kernel.cu")
        source.write_text(f'#line 1 "{quoted}"\n{text}{uses}\n')
        added = [*gencode, *ccbin, "-fatbin", str(source)]
        added += ["-o", f"{scratch}/kernel.fatbin"]
        # The options were checked without nvcc's variables, which NVRTC does not read.
        whole = parse_command(args_from("cudabuild", *added), os.getcwd())
        whole = replace(whole, written=[*command.without(*ARCH_OPTIONS).written, *whole.written])
        step = NvccStep(compiler=toolkit.nvcc, command=whole, generated_dir=scratch)
        report, outcome = measure(step, config, name)
    return report, outcome.log
