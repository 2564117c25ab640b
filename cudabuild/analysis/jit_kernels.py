"""Records from the cubins that a compiler inside Python made."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from cudabuild._util import elf
from cudabuild._util.errors import CudabuildError
from cudabuild.analysis.binaries import containers
from cudabuild.analysis.binaries.reading import WantsArch, record_of
from cudabuild.analysis.names import stable_mangled
from cudabuild.model.operations import agreed_inputs
from cudabuild.model.records import Record, Specialization
from cudabuild.model.report import Gap, ObjectInfo


class JitKernel(NamedTuple):
    source: str
    cubin: Path
    specialization: Specialization
    inputs: dict[str, str]
    target: str | None = None  # for torch.compile, the compiled function


def jit_records(kernels: Iterable[JitKernel], wants: WantsArch = bool) -> list[Record]:
    """One for each source, target and compiler."""
    groups = defaultdict(list)
    for kernel in kernels:
        key = kernel.source, kernel.target or "", kernel.specialization.jit.compiler
        groups[key].append(kernel)
    return [_record(groups[key], wants) for key in sorted(groups)]


def _record(kernels: Sequence[JitKernel], wants: WantsArch) -> Record:
    source, parts = kernels[0].source, []
    gaps: set[Gap] = set()
    for kernel in sorted(kernels, key=lambda k: (k.specialization.variant, k.cubin.name)):
        try:
            parts.append(_part(kernel, wants))
            gaps.update(replace(gap, source=source, target=None) for gap in parts[-1].gaps)
        except CudabuildError as error:
            gaps.add(Gap(reason=error.cause, fix=error.fix, source=source))
    infos = [part.info for part in parts]
    return Record(
        kind="compile",
        info=ObjectInfo(
            source=source,
            target=kernels[0].target,
            jit_compiler=kernels[0].specialization.jit.compiler,
            toolkit=min((info.toolkit for info in infos if info.toolkit), default=None),
            archs=sorted({arch for info in infos for arch in info.archs}),
            unoptimized_by=next((i.unoptimized_by for i in infos if i.unoptimized_by), None),
            inputs=agreed_inputs(kernel.inputs for kernel in kernels),
        ),
        output="",
        figures=[figures for part in parts for figures in part.figures],
        gaps=sorted(gaps, key=str),
    )


def _part(kernel: JitKernel, wants: WantsArch) -> Record:
    how = kernel.specialization
    name = how.name or f"a kernel of {how.jit.compiler}"
    with kernel.cubin.open("rb") as stream:
        if stream.read(len(elf.MAGIC)) != elf.MAGIC:
            raise CudabuildError(
                f"{name} is not machine code, so it has no figures",
                "unset CUPY_COMPILE_WITH_PTX, and use a compiler that knows this GPU",
            )
    (unit,) = containers.units_in_file(kernel.cubin, name)
    part = record_of(unit, wants)
    bounds = {stable_mangled(key.partition(" ")[2]): n for key, n in part.launch_bounds.items()}
    how = replace(how, toolkit=part.info.toolkit, launch_bounds=bounds)
    return replace(part, figures=[replace(f, specialization=how) for f in part.figures])
