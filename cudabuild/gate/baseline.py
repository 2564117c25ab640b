"""The baseline: the spills and traits that a project accepts, by toolkit, arch and source."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from cudabuild.analysis.names import identity
from cudabuild.analysis.occupancy import MAX_BLOCK_SIZE
from cudabuild.gate.places import is_jit, module_of, toolkit_of
from cudabuild.model.report import UNKNOWN, Function, Gap, Kernel
from cudabuild.model.traits import DeviceCall

BASELINE_VERSION = 4
NO_SOURCE = ""  # rows from a log or a binary
RANK = "#"  # in a variant, before a lambda's place among its namesakes

Bytes = Annotated[int, Meta(ge=0)]


class Spills(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    spill_store_bytes: Bytes = 0
    spill_load_bytes: Bytes = 0

    @property
    def spills(self) -> tuple[int, int]:
        return self.spill_store_bytes, self.spill_load_bytes


class KeyTraits(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The traits that are gated. It has no counts, so a harmless edit does not change it."""

    fp64: bool = False
    local_bytes: Bytes | None = 0
    tensor_cores: bool = False
    serialized_mma: bool = False
    load_bits: int = 0  # of its widest global load
    store_bits: int = 0
    device_calls: tuple[DeviceCall, ...] = ()
    stub: bool = False
    occupancy: float | None = None
    # The threads and dynamic shared bytes that the settings state, and that occupancy assumes.
    stated_launch: tuple[int, int] = (0, 0)


class Entry(Spills, frozen=True, kw_only=True):
    """One kernel or stand-alone function. Figures of zero, and clean callees, are left out."""

    shared_spill_bytes: Bytes = 0
    function: bool = False
    target: str = ""  # its module. Format 2 has only the last name, and only where needed
    variant: str = ""  # only among namesakes: which compile of the source, and which lambda
    tuned_for: str = ""  # of an autotuned kernel: what the variants of its rivals share
    discarded: bool = False  # by the device link, so a binary will lack it
    max_block_size: int = MAX_BLOCK_SIZE
    callees: list[Spills] = []
    missing_gpus: tuple[str, ...] = ()  # those of the `gpus` setting that it does not run on
    traits: KeyTraits | None = None  # None if unknown, as from a log or an older format
    rivals: list["Entry"] = []  # the configurations that the autotuner turned down, if worse

    @property
    def total(self) -> int:
        return sum(sum(part.spills) for part in (self, *self.callees)) + self.shared_spill_bytes

    @property
    def spills_anywhere(self) -> bool:
        return bool(any(self.spills) or self.shared_spill_bytes or self.callees)

    @property
    def is_stub(self) -> bool:
        return bool(self.traits and self.traits.stub)

    @property
    def has_fp64(self) -> bool:
        return bool(self.traits and self.traits.fp64)

    @property
    def is_empty_on_purpose(self) -> bool:
        """With no parameters, as those that CUB and benchmarks launch."""
        return self.is_stub and self.name.endswith("()")


class EntryWithCode(Entry, frozen=True, kw_only=True):
    """Where two builds are compared. A file has no hashes, since each edit would change it."""

    code_hash: str | None = None


Section = dict[str, list[Entry]]  # by source


class Baseline(Struct, frozen=True, kw_only=True):
    toolkits: dict[str, dict[str, Section]]  # by major.minor or JIT compiler, then by arch
    # Where another build stands in for the file:
    is_one_build: bool = False
    unmeasured: list[Gap] = []
    is_a_ref: bool = False  # its project chose its archs, and may since have dropped one

    def section(self, toolkit: str, arch: str) -> Section | None:
        return self.toolkits.get(toolkit, {}).get(arch)

    def sections_like(self, toolkit: str) -> Iterator[tuple[str, Section]]:
        """This toolkit's sections; without any, the others still show what must be built."""
        others = [name for name in self.toolkits if not is_jit(name)]
        for name in [toolkit] if toolkit in self.toolkits else others:
            yield from self.toolkits[name].items()


def entries_of(rows: Sequence[Function], *, with_code: bool = False) -> list[Entry]:
    """Lambdas of one signature are told apart by their order."""
    entries = [entry_of(row, with_code=with_code) for row in rows]
    namesakes = defaultdict(list)
    for index, (row, entry) in enumerate(zip(rows, entries, strict=True)):
        if "'" in entry.name and ("'lambda'" in entry.name or "'unnamed'" in entry.name):
            namesakes[entry.name, row.source, row.target, row.variant, section_key(row)].append(
                index
            )
    for group in namesakes.values():
        names = sorted({rows[index].name for index in group}, key=lambda name: (len(name), name))
        ranks = {name: rank for rank, name in enumerate(names, 1)}
        for index in group if len(names) > 1 else ():
            variant = f"{entries[index].variant}{RANK}{ranks[rows[index].name]}"
            entries[index] = replace(entries[index], variant=variant)
    return entries


def entry_of(row: Function, *, with_code: bool = False) -> Entry:
    stores, loads = row.spills
    is_kernel = isinstance(row, Kernel)
    make = partial(EntryWithCode, code_hash=row.code_hash) if with_code else Entry
    return make(
        name=identity(row.name),
        spill_store_bytes=stores,
        spill_load_bytes=loads,
        shared_spill_bytes=row.shared_spill,
        function=not is_kernel,
        target=module_of(row),
        variant=row.variant or "",
        tuned_for=row.jit.tuned_for if row.jit else "",
        discarded=row.discarded,
        max_block_size=getattr(row, "max_block_size", None) or MAX_BLOCK_SIZE,
        callees=_spilling_callees(row) if row.callees else [],
        traits=key_traits(row),
    )


def _spilling_callees(row: Function) -> list[Spills]:
    callees = (
        Spills(name=identity(c.name), spill_store_bytes=c.spills[0], spill_load_bytes=c.spills[1])
        for c in row.callees
        if any(c.spills)
    )
    return sorted(callees, key=_order)


def key_traits(row: Function) -> KeyTraits | None:
    if (traits := row.traits) is None:
        return None
    occupancy, launch = None, (0, 0)
    if isinstance(row, Kernel):
        threads = row.block_size if row.block_size_from in ("limit", "block-size") else 0
        dynamic = 0 if row.jit else row.dynamic_shared_bytes
        occupancy, launch = row.occupancy, (threads or 0, dynamic or 0)
    return KeyTraits(
        fp64=traits.fp64_instructions > 0,
        local_bytes=traits.local_bytes,
        tensor_cores=traits.mma_instructions > 0,
        serialized_mma=traits.serialized_mma,
        load_bits=traits.widest_load,
        store_bits=traits.widest_store,
        device_calls=tuple(traits.device_calls),
        stub=traits.stub,
        occupancy=occupancy,
        stated_launch=launch,
    )


def section_key(row: Function) -> tuple[str, str]:
    return toolkit_of(row), row.arch or UNKNOWN


def _order(spills: Spills) -> tuple[str, tuple[int, int]]:
    return spills.name, spills.spills
