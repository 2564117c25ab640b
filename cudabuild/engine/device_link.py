"""A device link, with flags taken from the objects that it joins."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from cudabuild._util.errors import CudabuildError
from cudabuild.compilers.step import NvccStep
from cudabuild.engine.planning import Plan
from cudabuild.flags import additions
from cudabuild.flags.command import parse_flags
from cudabuild.flags.options import ARCH_OPTIONS
from cudabuild.model.records import Record
from cudabuild.settings.config import args_from


def device_link_step(
    plan: Plan, records: Sequence[Record], prebuilt: Sequence[str]
) -> NvccStep | None:
    """`prebuilt` objects and archives may hold relocatable device code too."""
    if not plan.cuda:
        return None
    compiled, extension, asked = (
        plan.cuda.command,
        plan.target.extension,
        plan.target.device_link_flags,
    )
    if any(record.relocatable for record in records):
        flags = link_flags(records)
    elif prebuilt and (additions.is_relocatable(compiled) or asked is not None):
        flags = [word for flag in compiled.find(*ARCH_OPTIONS) for word in flag.words]
        flags = [word.replace("lto_", "sm_") for word in flags] + ["-dlto"] * extension.lto
    else:
        return None
    slot = plan.folder / "device-link"
    output = os.path.relpath(slot / "device_link.o", compiled.cwd)
    inputs = [*(step.output for step in plan.compiles if isinstance(step, NvccStep)), *prebuilt]
    host = [flag for flag in compiled.find("-ccbin")[-1:] if flag not in compiled.before]
    words = [
        "-dlink",
        "-Xcompiler=-fPIC",
        *flags,
        *_beyond(asked or [], flags),
        *inputs,
        "-o",
        output,
    ]
    return NvccStep(
        compiler=plan.cuda.toolkit.nvcc,
        command=replace(compiled, written=host, repairs=[]).adding(args_from("cudabuild", *words)),
        target=extension.name,
        workspace=str(plan.workspace),
        slot=str(slot),
        output=output,
        depends=inputs,
    )


def link_flags(own: Sequence[Record], from_libraries: Sequence[Record] = ()) -> list[str]:
    """The archs of the target's own objects, else those that its libraries share."""
    deciding = [record for record in own if record.relocatable]
    members = [*deciding, *(record for record in from_libraries if record.relocatable)]
    shared = (
        set.union(*map(_archs, deciding)) if deciding else set.intersection(*map(_archs, members))
    )
    ptx = set.intersection(*({_number(arch) for arch in r.info.ptx} for r in members))
    # nvlink would silently skip an object that lacks an arch.
    if any(not shared <= _archs(record) for record in members) or not shared | ptx:
        listed = (f"{r.info.source}: {' '.join(sorted(_archs(r))) or 'PTX only'}" for r in members)
        raise CudabuildError(
            f"relocatable objects of one link were built for different archs ({'; '.join(listed)})",
            "build each static library for all of the module's architectures",
        )
    flags = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in sorted(shared)]
    flags = flags or [f"-gencode=arch=compute_{n},code=compute_{n}" for n in sorted(ptx)]
    lto = [record for record in members if record.lto_archs]
    # Under LTO the link makes the machine code, so it needs the flags that shape that code.
    return [*flags, *(["-dlto"] if lto else []), *(lto or members)[0].link_flags]


def _beyond(asked: Sequence[str], flags: Sequence[str]) -> list[str]:
    """The objects decide the archs, and the archives are among the inputs already."""
    parsed = parse_flags(args_from("the device link's flags", *asked))
    own = (f for f in parsed if f.name not in ("-dlink", "-l", "-L", *ARCH_OPTIONS))
    return [word for flag in own if flag.words[0] not in flags for word in flag.words]


def _number(arch: str) -> str:
    return arch.partition("_")[2]


def _archs(record: Record) -> set[str]:
    return {_number(arch) for arch in (*record.info.archs, *record.lto_archs)}
