"""Join the records of compiles and device links into one report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from cudabuild.analysis import completion, rows
from cudabuild.analysis.discarding import discarded_blocks
from cudabuild.analysis.occupancy import with_occupancy
from cudabuild.analysis.variants import variant_names
from cudabuild.model.operations import agreed, agreed_inputs, normalised
from cudabuild.model.records import Block, Bundle, Figures, Record
from cudabuild.model.report import (
    Function,
    Gap,
    Kernel,
    ObjectInfo,
    Report,
    ToolkitInfo,
    release_name,
)
from cudabuild.model.size import size_of, summed
from cudabuild.settings.model import Settings


def assemble(bundles: Sequence[Bundle]) -> Report:
    records = [record for bundle in bundles for record in bundle.records]
    compiles = [record for record in records if record.kind == "compile"]
    links = [record for record in records if record.kind == "link"]
    gaps = [gap for b in bundles for gap in b.gaps] + [gap for r in records for gap in r.gaps]
    finals = _final_figures(links)
    dropped = discarded_blocks((link, [r for r in compiles if _links(link, r)]) for link in links)
    kernels: list[Kernel] = []
    functions: list[Function] = []
    objects = []
    read = {r.info.inputs.get(r.info.source or "") for r in compiles if r.info.archs}
    for record, variant in zip(compiles, variant_names(compiles), strict=True):
        own_links = [link for link in links if _links(link, record)]
        for figures in record.figures:
            place = _place(record.info, figures, variant)
            origin = replace(record, relocatable=False) if figures.is_final else record
            made = (_kernel(b, place, origin, own_links, finals, dropped) for b in figures.kernels)
            kernels += [rows.specialized(row, figures.specialization) for row in made]
            called = (_function(b, place, own_links, finals, dropped) for b in figures.functions)
            functions += [rows.specialized(row, figures.specialization) for row in called]
        is_intermediate = record.output_digest in read  # PTX that a later call assembled
        objects.append(_as_linked(record, own_links, [] if is_intermediate else gaps))
    for link in links:
        for row in _lto_rows(link, [r for r in compiles if r.lto_archs and _links(link, r)]):
            if isinstance(row, Kernel):
                kernels.append(row)
            else:
                functions.append(row)
    _add_linked_code(objects, compiles, links)
    shipped = [info for info in objects if not info.jit_compiler] or objects
    versions = {info.toolkit for info in shipped if info.toolkit}
    report = Report(
        complete=not gaps,
        unmeasured=gaps,
        toolkit=ToolkitInfo(versions.pop()) if len(versions) == 1 else None,
        requires_driver=next((b.requires_driver for b in bundles if b.requires_driver), None),
        recipe=agreed(bundle.recipe for bundle in bundles),
        inputs=agreed_inputs(bundle.inputs for bundle in bundles),
        objects=objects,
        kernels=kernels,
        functions=functions,
    )
    return normalised(report)


def _add_linked_code(
    objects: list[ObjectInfo], compiles: list[Record], links: list[Record]
) -> None:
    """A device link's code ships beside the relocatable code, and counts with its first source."""
    for link in links:
        members = [n for n, record in enumerate(compiles) if _links(link, record)]
        for n in sorted(members, key=lambda n: objects[n].source or "")[:1]:
            objects[n] = replace(objects[n], images=summed([*objects[n].images, *link.info.images]))


def _links(link: Record, record: Record) -> bool:
    """Whether this link took in this very object, and made machine code of any LTO code."""
    only_lto = record.lto_archs and not record.info.archs
    took_it = record.relocatable and record.output_digest in link.linked_digests
    return took_it and bool(link.lto_archs or not only_lto)


def _final_figures(links: Sequence[Record]) -> dict[tuple[int, str, str], Block]:
    return {
        (id(link), figures.arch, block.mangled): block
        for link in links
        for figures in link.figures
        for block in (*figures.linked, *figures.linked_functions)
    }


def _kernel(
    block: Block,
    place: rows.Origin,
    record: Record,
    links: Sequence[Record],
    finals: dict[tuple[int, str, str], Block],
    dropped: set[int],
) -> Kernel:
    arch = place["arch"] or ""
    bounds = _bounds(record, arch, block)
    for link in links:
        bounds = _bounds(link, arch, block) if bounds is None else bounds
    kernel = rows.kernel_row(block, place, provisional=record.relocatable, launch_bounds=bounds)
    linked = [final for link in links if (final := finals.get((id(link), arch, block.mangled)))]
    kernel = replace(kernel, discarded=True) if id(block) in dropped else kernel
    if not linked:
        return kernel
    # A library's kernel can be linked into several programs; the highest of each figure counts.
    names = {name for final in linked for name in final.fields}
    worst = {name: max(final.fields.get(name, 0) for final in linked) for name in sorted(names)}
    return rows.with_linked_figures(kernel, Block(block.mangled, fields=worst))


def _function(
    block: Block,
    place: rows.Origin,
    links: Sequence[Record],
    finals: dict[tuple[int, str, str], Block],
    dropped: set[int],
) -> Function:
    linked = (finals.get((id(link), place["arch"] or "", block.mangled)) for link in links)
    code = rows.code_of(next(filter(None, linked), block))
    return replace(rows.function_row(block, place), **code, discarded=id(block) in dropped)


def _as_linked(record: Record, links: Sequence[Record], gaps: list[Gap]) -> ObjectInfo:
    """Relocatable code ships as its device link made it."""
    info = record.info
    if record.relocatable and links:
        archs = sorted({*info.archs, *(arch for link in links for arch in link.info.archs)})
        unoptimized_by = next((k.info.unoptimized_by for k in links if k.info.unoptimized_by), None)
        return replace(
            info,
            archs=archs if record.lto_archs else info.archs,
            unoptimized_by=info.unoptimized_by or (unoptimized_by if record.lto_archs else None),
        )
    if not info.archs and not record.gaps:
        reason, fix = (
            (
                "its LTO code was never linked, so it has no figures",
                "run the device link through cudabuild",
            )
            if record.lto_archs
            else ("it was built as PTX only, which has no figures", "add a real arch, such as 80")
        )
        reason = reason if info.source else f"{info.target}: {reason}"
        gaps.append(Gap(reason=reason, fix=fix, source=info.source, target=info.target))
    return info


def _lto_rows(link: Record, members: Sequence[Record]) -> Iterator[Function]:
    """The link names no source, so a kernel belongs to the object that registers its name."""
    owners: dict[str, list[Record]] = defaultdict(list)
    for member in sorted(members, key=lambda record: record.info.source or ""):
        for name in member.lto_names:
            owners[name].append(member)
    for figures in link.figures if members else ():
        for block in (*figures.kernels, *figures.functions):
            owner = (
                owners.get(block.mangled) or [min(members, key=lambda r: r.info.source or "")]
            )[0]
            place = _place(owner.info, figures)
            place["optimized"] = place["optimized"] and not link.info.unoptimized_by
            if "register" in block.fields:
                yield rows.kernel_row(
                    block, place, launch_bounds=_bounds(link, figures.arch, block)
                )
            else:
                yield rows.function_row(block, place)


def _bounds(record: Record, arch: str, block: Block) -> int | None:
    known = record.launch_bounds
    return known.get(completion.bounds_key(arch, block.mangled)) if known else None


def _place(info: ObjectInfo, figures: Figures, variant: str | None = None) -> rows.Origin:
    return rows.Origin(
        source=info.source,
        target=info.target,
        arch=figures.arch,
        virtual_arch=figures.virtual_arch,
        variant=variant,
        toolkit=release_name(info.toolkit),
        optimized=not info.unoptimized_by,
    )


def with_derived(report: Report, settings: Settings) -> Report:
    old = [replace(code, report=with_derived(code.report, settings)) for code in report.old_code]
    return replace(with_occupancy(report, settings), size=size_of(report), old_code=old)
