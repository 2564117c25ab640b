"""The rule for which records count. It reads no file.

Every record counts, unless a later call has overwritten its output and nothing holds its code. Code
in a finished file that no record has counts as it was read from that file.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from cudabuild.analysis.assemble import assemble
from cudabuild.analysis.binaries.cubin import steady_name
from cudabuild.compilers import prebuilt
from cudabuild.model.records import Block, Bundle, Figures, Record
from cudabuild.model.report import PREBUILT, Gap
from cudabuild.records.manifest import FinishedFile, Manifest
from cudabuild.records.matching import DEVICE_RUNTIME, Holdings, code_key, code_keys, hashes_of
from cudabuild.settings.config import Config

_PYTHON_TAG = re.compile(r"\.(?:cpython-[\w-]+|abi3)(?=\.so$)")


class Counted(NamedTuple):
    bundles: list[Bundle]
    unrecorded: list[str]  # the files whose code had to be read
    warnings: list[str]


def count(manifests: Sequence[Manifest], read: Mapping[str, Record], config: Config) -> Counted:
    files = sorted((file for manifest in manifests for file in manifest.files), key=_naming_order)
    holdings = Holdings(files, read)
    bundles: list[Bundle] = [manifest for manifest in manifests if not manifest.displaced]
    bundles += _displaced(manifests, holdings)
    warnings: list[str] = []
    for number, bundle in enumerate(bundles):
        if theirs := [record for record in bundle.records if _is_prebuilt(record)]:
            own = [record for record in bundle.records if not _is_prebuilt(record)]
            kept, said = prebuilt.under_the_rule(theirs, config)
            bundles[number] = replace(bundle, records=own + kept)
            warnings += said
    relocatable = [r for bundle in bundles for r in bundle.records if r.relocatable]
    unrecorded = _Unrecorded([r for manifest in manifests for r in manifest.records], read)
    names = []
    for file in files:
        beside = [record for record in relocatable if file.path in holdings.of(record)]
        if found := unrecorded.in_file(file, beside):
            compiles = [record for record in found if record.kind == "compile"]
            kept, said = prebuilt.under_the_rule(compiles, config)
            bundles.append(Bundle(records=kept + [r for r in found if r.kind == "link"]))
            names += [file.path] if compiles else []
            warnings += said
    linked = [unrecorded.with_members(bundle, holdings) for bundle in bundles]
    return Counted(linked, names, warnings)


def is_older(old: Manifest, new: Manifest) -> bool:
    """Whether the two saw different versions of a source, a header or a build script."""
    then, now = _everything_read(old), _everything_read(new)
    return any(now.get(path, digest) != digest for path, digest in then.items())


def code_of(manifest: Manifest) -> set[str]:
    """LTO code has no machine code to be known by."""
    lto = {record.output_digest for record in manifest.records if record.lto_archs}
    return lto.union(*map(code_keys, manifest.records))


def _everything_read(manifest: Manifest) -> dict[str, str]:
    inputs = {p: digest for r in manifest.records for p, digest in r.info.inputs.items()}
    return inputs | manifest.inputs | manifest.scripts


def _is_prebuilt(record: Record) -> bool:
    return bool(record.output) and (record.info.source or "").startswith(PREBUILT)


def _naming_order(file: FinishedFile) -> tuple[int, str]:
    """Code that lies in several files is named after a library before what links it."""
    return {".a": 0, ".o": 2}.get(os.path.splitext(file.path)[1], 1), file.path


def _displaced(manifests: Sequence[Manifest], holdings: Holdings) -> Iterator[Bundle]:
    """A build can compile one source to one output several times, and use each object."""
    displaced = [manifest for manifest in manifests if manifest.displaced]
    counted: dict[str, list[Manifest]] = defaultdict(list)
    for manifest in manifests if displaced else ():
        for source in () if manifest.displaced else manifest.sources or [""]:
            counted[source].append(manifest)
    for old in displaced:
        others = counted[source := next(iter(old.sources), "")]
        if code_of(old) <= set().union(*map(code_of, others)):
            continue
        holders = sorted(holdings.of(*old.records))
        # One run may have put the object anywhere.
        is_in_use = any(old.run and (m.run, m.output) == (old.run, old.output) for m in others)
        if is_in_use or (holders and not any(is_older(old, other) for other in others)):
            others.append(old)
            yield old
        elif holders and _spills_more(old, others):
            reason = f"{holders[0]} still holds an older compile of it, which spills more"
            fix = "build that file again, or delete it"
            yield Bundle(gaps=[Gap(reason=reason, fix=fix, source=source or None)])


def _spills_more(old: Bundle, current: Sequence[Bundle]) -> bool:
    """Otherwise a pass for the current code is one for the old code too."""
    worst: dict[tuple[str, str | None], int] = defaultdict(int)
    for row in assemble(current).rows:
        worst[row.name, row.arch] = max(worst[row.name, row.arch], row.worst_spill)
    return any(row.worst_spill > worst[row.name, row.arch] for row in assemble([old]).rows)


class _Unrecorded:
    """Hands out each piece of code that has no record once."""

    def __init__(self, records: Sequence[Record], read: Mapping[str, Record]) -> None:
        self._records, self._read = records, read
        self._hashes = {digest for record in records for digest in hashes_of(record)}
        self._keys: set[str] | None = None
        self._relocatable: dict[str, Record] = {}  # by fatbin

    def in_file(self, file: FinishedFile, recorded_beside: Sequence[Record]) -> list[Record]:
        source = PREBUILT + _PYTHON_TAG.sub("", os.path.basename(file.path))
        if gap := file.unreadable:
            return [prebuilt.only_a_gap(source, None, gap.reason, gap.fix)]
        fatbins = [digest for digest in file.fatbins if digest not in self._hashes]
        self._hashes.update(fatbins)
        if any(digest not in self._read for digest in fatbins):
            reason = f"{file.path} holds device code that has no record, and is not here to be read"
            return [prebuilt.only_a_gap(source, None, reason, "build again")]
        found = [r for digest in fatbins if (r := self._new_code(digest, source))]
        self._relocatable |= {record.fatbin: record for record in found if record.relocatable}
        read_beside = (self._relocatable[h] for h in file.fatbins if h in self._relocatable)
        members = [*recorded_beside, *read_beside]
        return [part for record in found for part in _as_device_link(record, members)]

    def with_members(self, bundle: Bundle, holdings: Holdings) -> Bundle:
        """A device link took in the relocatable code that lies beside it in a file."""

        def joined(link: Record) -> Record:
            paths = holdings.of(link)
            beside = (h for h, record in self._relocatable.items() if paths & holdings.of(record))
            return replace(link, linked_digests=[*link.linked_digests, *beside])

        if not self._relocatable:
            return bundle
        return replace(
            bundle, records=[joined(r) if r.kind == "link" else r for r in bundle.records]
        )

    def _new_code(self, fatbin: str, source: str) -> Record | None:
        if self._keys is None:
            self._keys = {key for record in self._records for key in code_keys(record)}
        record = self._read[fatbin]
        keyed = [(code_key(figures), figures) for figures in record.figures]
        new = [figures for key, figures in keyed if key and key not in self._keys]
        self._keys.update(key for key, _ in keyed if key)
        if keyed and not new:
            return None
        archs = sorted({figures.arch for figures in new})
        return replace(
            record,
            info=replace(record.info, source=source, target=None, archs=archs),
            output_digest=fatbin,
            fatbin=fatbin,
            figures=[replace(f, kernels=_without_runtime(f.kernels)) for f in new],
            gaps=[replace(gap, source=source, target=None) for gap in record.gaps],
        )


def _without_runtime(kernels: Iterable[Block]) -> list[Block]:
    return [block for block in kernels if DEVICE_RUNTIME not in block.mangled]


def _as_device_link(record: Record, members: Sequence[Record]) -> list[Record]:
    """The final image of relocatable `members` only completes their figures."""
    named = {
        (figures.arch, steady_name(block.mangled))
        for member in members
        for figures in member.figures
        for block in figures.kernels
    }

    def kernels(figures: Figures, *, linked: bool) -> list[Block]:
        return [
            b
            for b in figures.kernels
            if ((figures.arch, steady_name(b.mangled)) in named) == linked
        ]

    if record.relocatable or not any(kernels(f, linked=True) for f in record.figures):
        return [record]
    finals = [
        Figures(arch=f.arch, linked=kernels(f, linked=True), linked_functions=f.functions)
        for f in record.figures
    ]
    link = replace(
        record,
        kind="link",
        info=replace(record.info, source=None),
        figures=finals,
        gaps=[],
        linked_digests=[member.output_digest for member in members],
    )
    rest = [Figures(arch=f.arch, kernels=kernels(f, linked=False)) for f in record.figures]
    return [link, replace(record, figures=rest)] if any(f.kernels for f in rest) else [link]
