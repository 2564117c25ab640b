"""The flags of a device link, taken from the objects that it joins."""

from collections.abc import Sequence

from cudabuild.errors import CudabuildError
from cudabuild.resources.records import Record


def link_flags(records: Sequence[Record]) -> list[str]:
    """nvlink silently skips an object that lacks the arch, so link the ones that all have."""
    members = [record for record in records if record.relocatable]
    each = [{_number(a) for a in (*r.info.archs, *r.lto_archs)} for r in members]
    shared = set.intersection(*each)
    ptx = set.intersection(*({_number(arch) for arch in r.info.ptx} for r in members))
    if any(archs != shared for archs in each) or not shared | ptx:
        listed = (
            f"{r.info.source}: {' '.join(sorted(a)) or 'PTX only'}"
            for r, a in zip(members, each, strict=True)
        )
        raise CudabuildError(
            f"relocatable objects of one link were built for different archs ({'; '.join(listed)})",
            "give the module and its static libraries the same architectures",
        )
    flags = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in sorted(shared)]
    flags = flags or [f"-gencode=arch=compute_{n},code=compute_{n}" for n in sorted(ptx)]
    lto = [record for record in members if record.lto_archs]
    # Under LTO the link makes the machine code, so it needs the flags that shape that code.
    return [*flags, *(["-dlto"] if lto else []), *(lto or members)[0].link_flags]


def _number(arch: str) -> str:
    return arch.partition("_")[2]
