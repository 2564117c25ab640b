"""The flags of a device link, taken from the objects that it joins."""

from collections.abc import Sequence

from cudabuild._util.errors import CudabuildError
from cudabuild.report.records import Record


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


def _number(arch: str) -> str:
    return arch.partition("_")[2]


def _archs(record: Record) -> set[str]:
    return {_number(arch) for arch in (*record.info.archs, *record.lto_archs)}
