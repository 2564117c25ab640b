"""The answer of `cudabuild explain`."""

from collections.abc import Sequence
from typing import Any

import msgspec

from cudabuild.render import cells, text
from cudabuild.report.model import Kernel
from cudabuild.tools.explain.disassembly import Line
from cudabuild.tools.explain.explanation import Explanation

_MOST_LINES = 10


def as_data(explanation: Explanation) -> dict[str, Any]:
    data: dict[str, Any] = msgspec.to_builtins(explanation)
    data["kernel"] = data.pop("row")
    data["alternatives"] = [{"edit": a["edit"], **a["row"]} for a in data["alternatives"]]
    return data


def as_text(explanation: Explanation) -> str:
    row, cap = explanation.row, explanation.cap
    lines = [f"{row.name} in {row.source or row.target}, {row.arch}", ""]
    lines.append(f"Registers are capped at {cap.registers} by {cap.text}.")
    if isinstance(row, Kernel) and row.occupancy is not None:
        room = row.registers_to_next_step
        lines += text.wrapped(
            f"Occupancy is {cells.percent(row.occupancy)} with {row.block_size} threads "
            f"({row.block_size_from}), limited by {' and '.join(row.occupancy_limited_by)}"
            + ("." if room is None else f"; {cells.count(room, 'more register')} would keep it.")
            + (f" {cells.next_level(row)}" if row.occupancy < 1 else "")
        )
    nothing = "Nothing spills to local memory." if row.shared_spill else "Nothing spills."
    lines += _lines("Lines that spill", explanation.lines) or ["", nothing]
    lines += _lines("Plain stack use, not spills (an indexed array, say)", explanation.stack_lines)
    if explanation.alternatives:
        options = [
            ("now", row),
            *((f"[{n}]", a.row) for n, a in enumerate(explanation.alternatives, 1)),
        ]
        table: list[tuple[str, str, Sequence[str]]] = [("  ", "", cells.HEADINGS[1:])]
        for label, option in options:
            table.append(("  ", label, cells.figures(option)[1:]))
            table += [
                ("    calls ", c.name, cells.figures(c)[1:])
                for c in option.callees
                if any(c.spills)
            ]
        lines += [
            "",
            "Alternatives, each compiled and measured:",
            *text.columns(table, text.WIDTH),
            "",
        ]
        lines += [f"  [{n}] {a.edit}" for n, a in enumerate(explanation.alternatives, 1)]
        lines += ["", "Fewer spills can cost occupancy, so time the kernel before you choose."]
    lines += [f"note: {note}" for note in explanation.notes]
    return "".join(f"{cells.one_line(line)}\n" for line in lines)


def _lines(title: str, found: Sequence[Line]) -> list[str]:
    lines = ["", f"{title}, in bytes stored/loaded:"] if found else []
    for line in found[:_MOST_LINES]:
        inlined = f", inlined at {line.inlined_at[-1]}" if line.inlined_at else ""
        where = f"{line.file}:{line.line}" if line.file else f"somewhere in {line.function}"
        lines.append(f"  {line.store_bytes}/{line.load_bytes}  {where}{inlined}")
        lines += [f"      {line.text}"] if line.text else []
    return lines + (
        [f"  ... and {len(found) - _MOST_LINES} more"] if len(found) > _MOST_LINES else []
    )
