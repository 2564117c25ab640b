"""Which functions of relocatable objects their device links left out."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from cudabuild.model.records import CODE_BYTES, Block, Figures, Record


def discarded_blocks(links: Iterable[tuple[Record, Sequence[Record]]]) -> set[int]:
    """The ids of the blocks that no link kept. Each link comes with the objects that it took."""
    kept: dict[int, bool] = defaultdict(bool)
    for link, members in links:
        for linked in link.figures:
            for block, is_kept in _fates(linked, members):
                kept[id(block)] |= is_kept or not linked.lists_all
    return {number for number, is_kept in kept.items() if not is_kept}


def _fates(linked: Figures, members: Sequence[Record]) -> Iterator[tuple[Block, bool]]:
    """A link drops what nothing uses, and keeps one copy of a template's instance."""
    finals = {block.mangled: block for block in (*linked.linked, *linked.linked_functions)}
    # nvlink names only kernels. The functions are known only if its output could be read.
    knows_functions = all(CODE_BYTES in block.fields for block in linked.linked)
    copies: dict[str, list[Block]] = defaultdict(list)
    for record in sorted(members, key=lambda record: record.info.source or ""):
        for run in (r for r in record.figures if r.arch == linked.arch and not r.is_final):
            for block in (*run.kernels, *(run.functions if knows_functions else ())):
                copies[block.mangled].append(block)
    for name, blocks in copies.items():
        chosen = _likeliest(blocks, finals[name]) if name in finals else None
        yield from ((block, block is chosen) for block in blocks)


def _likeliest(copies: Sequence[Block], final: Block) -> Block:
    """Copies differ where their flags do. In doubt, the one that spills most counts."""

    def rank(block: Block) -> tuple[bool, int]:
        is_as_long = block.fields.get(CODE_BYTES) == final.fields.get(CODE_BYTES)
        return is_as_long, block.fields.get("spill stores", 0) + block.fields.get("spill loads", 0)

    return max(copies, key=rank)
