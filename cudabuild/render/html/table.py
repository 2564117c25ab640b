"""The rows of the page: as data for its script, and as markup for readers that run none."""

from collections import Counter, defaultdict
from html import escape
from typing import Any

from cudabuild._util.files import digest
from cudabuild.analysis.occupancy import next_level, registers_curve
from cudabuild.gate import cures
from cudabuild.gate.verdict import Finding, Verdict
from cudabuild.model.operations import spill_totals, worst_first
from cudabuild.model.report import Function, Kernel, Report
from cudabuild.render import cells
from cudabuild.render.labels import labels

PAGE_ROWS = 200
PLAIN_ROWS = 1000

_LABEL_WIDTH = 90
_COLUMNS = {
    "name": "kernel",
    "source": "source",
    "target": "target",
    "arch": "arch",
    "registers": "regs",
    "stores": "stores",
    "loads": "loads",
    "stack": "stack",
    "shared": "smem",
    "code": "code",
    "occupancy": "occ",
}
_STATES = {"failure": "regressed", "cannot-judge": "unjudged"}


class KernelTable:
    """What the gate objects to comes first."""

    def __init__(self, report: Report, verdict: Verdict | None) -> None:
        rows = worst_first(report.rows)
        self._is_judged = bool(verdict and verdict.rows_judged and not verdict.of("cannot-judge"))
        self._by_place: dict[object, Function] = {_place(row): row for row in reversed(rows)}
        self._findings: dict[int, list[Finding]] = defaultdict(list)
        for finding in cells.gravest_first(verdict) if verdict else ():
            if row := self.row_of(finding):
                self._findings[id(row)].append(finding)
        order = {"regressed": 0, "unjudged": 1}
        self.rows = sorted(rows, key=lambda row: order.get(self.state(row), len(order)))
        self._labels = labels((row.name for row in rows), _LABEL_WIDTH)
        self._anchors, taken = {}, Counter[str]()
        for row in rows:
            taken[name := f"k{digest(_place(row))[:8]}"] += 1
            self._anchors[id(row)] = name + (f"-{taken[name]}" if taken[name] > 1 else "")

    def row_of(self, finding: Finding) -> Function | None:
        """A finding in a binary borrows its source from the baseline."""
        rest = (finding.target, finding.variant, finding.arch)
        found = (self._by_place.get((finding.kernel, s, *rest)) for s in (finding.source, None))
        return next(filter(None, found), None)

    def anchor(self, row: Function) -> str:
        return self._anchors[id(row)]

    def label(self, row: Function) -> str:
        return self._labels[row.name]

    def state(self, row: Function) -> str:
        findings = self._findings.get(id(row))
        if findings and (state := _STATES.get(findings[0].severity)):
            return state
        return "" if not row.worst_spill else "accepted" if self._is_judged else "spills"

    def widest_figure(self) -> int:
        """In digits, so that no column breaks a figure."""
        figures = (text for row in self.rows for text in self._cells(row)[4:])
        return max(map(len, figures), default=0)

    def headings(self, *, plain: bool = False) -> str:
        each = (
            f"<th>{title}</th>" if plain else f'<th scope="col" data-key="{key}">{title}</th>'
            for key, title in _COLUMNS.items()
        )
        return f"<tr>{''.join(each)}</tr>"

    def plain_rows(self, *, plain: bool = False) -> str:
        lines = []
        for row in self.rows[:PLAIN_ROWS]:
            state, (name, *rest) = self.state(row), map(escape, self._cells(row))
            badge = f' <span class="badge">{state}</span>' if state else ""
            marks = "" if plain else f' id="{self.anchor(row)}" class="{state}"'
            others = "".join(f"<td>{text}</td>" for text in rest)
            lines.append(f"<tr{marks}><td><code>{name}</code>{badge}</td>{others}</tr>\n")
        return "".join(lines)

    def cut_notice(self) -> str:
        if len(self.rows) <= PLAIN_ROWS:
            return ""
        return (
            f'<p id="cut">These are the first {PLAIN_ROWS} of {len(self.rows)} rows. For the '
            "rest, open report.html where scripts may run, or read report.json.</p>"
        )

    def as_data(self) -> tuple[list[dict[str, Any]], list[object]]:
        """The rows, and the occupancy curves that they share."""
        curves: dict[object, int] = {}
        data = []
        for row in self.rows:
            stores, loads = spill_totals(row)
            kernel = row if isinstance(row, Kernel) else None
            curve = tuple(registers_curve(kernel)) if kernel else ()
            data.append(
                {
                    "id": self.anchor(row),
                    "state": self.state(row),
                    "cells": self._cells(row),
                    "name": row.name,
                    "source": row.source,
                    "target": row.target,
                    "variant": row.variant,
                    "arch": row.arch,
                    "registers": kernel and kernel.registers,
                    "stores": stores,
                    "loads": loads,
                    "stack": row.stack_bytes,
                    "shared": kernel and kernel.fixed_shared_bytes,
                    "code": row.code_bytes,
                    "occupancy": kernel and kernel.occupancy,
                    "facts": [
                        *(("gate", f.message) for f in self._findings.get(id(row), ())),
                        *_facts(row),
                    ],
                    "next": _next_step(kernel) if kernel else None,
                    "curve": curves.setdefault(curve, len(curves)),
                }
            )
        return data, list(curves)

    def _cells(self, row: Function) -> list[str]:
        arch, registers, _, _, stack, shared, occupancy = cells.figures(row)
        stores, loads = map(cells.figure, spill_totals(row))
        source = " ".join(filter(None, (row.source, row.variant and f"({row.variant})")))
        place = (self.label(row), source, row.target or "", arch)
        return [
            *place,
            registers,
            stores,
            loads,
            stack,
            shared,
            cells.figure(row.code_bytes),
            occupancy,
        ]


def _place(row: Function) -> tuple[str | None, ...]:
    return row.name, row.source, row.target, row.variant, row.arch


def _facts(row: Function) -> list[tuple[str, str]]:
    facts = [("own spills", "{} stored, {} loaded".format(*row.spills))] if row.callees else []
    facts += [("calls", "{}: {} stored, {} loaded".format(c.name, *c.spills)) for c in row.callees]
    facts += [("spills", cells.shared_spill(row))] if row.shared_spill else []
    facts += [("code", "; ".join(traits))] if (traits := cells.trait_words(row)) else []
    if isinstance(row, Kernel) and row.occupancy is not None:
        limits = " and ".join(row.occupancy_limited_by)
        dynamic = f", {row.dynamic_shared_bytes} dynamic shared bytes" * bool(
            row.dynamic_shared_bytes
        )
        facts.append(("occupancy", f"{cells.percent(row.occupancy)}, limited by {limits}"))
        facts.append(("block", f"{row.block_size} threads ({row.block_size_from}){dynamic}"))
        facts.append(("largest block", f"{row.max_block_size} threads"))
        if row.registers_to_next_step is not None:
            facts.append(("spare registers", str(row.registers_to_next_step)))
    return facts


def _next_step(kernel: Kernel) -> dict[str, object] | None:
    if kernel.occupancy is None:
        return None
    level = None if kernel.worst_spill else next_level(kernel)
    return {
        "text": cures.spill_cure(kernel) if kernel.worst_spill else cures.next_level(kernel),
        "at": level and [(kernel.registers or 0) - level.fewer_registers, level.fraction],
    }
