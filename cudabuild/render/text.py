"""For a terminal."""

import textwrap
from collections.abc import Sequence

from cudabuild.gate.diff import Diff
from cudabuild.gate.verdict import Verdict
from cudabuild.measure.names import shorten, shorten_all
from cudabuild.render import cells
from cudabuild.report.model import Kernel, Report
from cudabuild.report.reports import worst_first
from cudabuild.report.timing import Slowest

WIDTH = 80
SLOWEST_SHOWN = 3
_MOST_FINDINGS = 50
_LONGEST_NAME = 300


def report(report: Report, width: int = WIDTH) -> str:
    # Each line of the table: a name and its figures, or a remark that spans the columns.
    table: list[tuple[str, str, Sequence[str]]] = [("", "kernel", cells.HEADINGS)]
    for row in worst_first(report.rows):
        table.append(("" if isinstance(row, Kernel) else "function ", row.name, cells.figures(row)))
        table += [
            ("  calls ", c.name, ["", *cells.figures(c)[1:]]) for c in row.callees if any(c.spills)
        ]
        if row.shared_spill:
            table.append(("  spills ", cells.shared_spill(row), ()))
        if row.worst_spill and (where := row.source or row.target):
            table.append(("  in ", where, ()))
    lines = columns(table, width) if report.rows else []
    notes = [cells.LEGEND, *cells.occupancy_basis(report)] if report.rows else []
    for note in (
        *notes,
        *cells.size_lines(report.size),
        *cells.caveats(report),
        cells.summary(report),
    ):
        lines += wrapped(note, width)
    return "\n".join(lines) + "\n"


def slowest(times: Slowest | None) -> str:
    lines = (
        f"slowest {kind}: " + ", ".join(f"{shorten(s.name, 50)} {s.seconds:.2f} s" for s in items)
        for kind, items in (times._asdict() if times else {}).items()
        if items
    )
    return "".join(f"{part}\n" for line in lines for part in wrapped(line))


def columns(table: Sequence[tuple[str, str, Sequence[str]]], width: int) -> list[str]:
    widths = [
        max(map(len, column)) for column in zip(*(row[2] for row in table if row[2]), strict=True)
    ]
    room = max(width - sum(widths) - len(widths), 20)
    short = {
        mark: shorten_all((name for m, name, _ in table if m == mark), room - len(mark))
        for mark in {row[0] for row in table}
    }
    names = [mark + cells.one_line(short[mark][name]) for mark, name, _ in table]
    room = max(map(len, names))
    return [
        " ".join([name.ljust(room), *map(str.rjust, figures, widths)])
        if figures
        else mark + cells.one_line(text)[len(mark) - width :]
        for name, (mark, text, figures) in zip(names, table, strict=True)
    ]


def verdict(verdict: Verdict, steps: Sequence[tuple[str, str]]) -> str:
    lines = []
    for severity in ("note", "warning", "cannot-judge", "failure"):
        findings = verdict.of(severity)
        for finding in findings[:_MOST_FINDINGS]:
            name = shorten(finding.kernel or "", _LONGEST_NAME)
            subject = f"{name} ({cells.place(finding)})" if name else cells.place(finding)
            title = cells.SEVERITY_TITLES[severity]
            lines += (
                [f"{title}: {subject}", f"  {finding.message}"]
                if subject
                else [f"{title}: {finding.message}"]
            )
            lines += [f"  fix: {finding.fix}"] if finding.fix else []
        if len(findings) > _MOST_FINDINGS:
            lines.append(f"... and {len(findings) - _MOST_FINDINGS} more; --format json lists all")
    lines += [cells.headline(verdict), *(f"{purpose}: {command}" for purpose, command in steps)]
    return "".join(f"{cells.one_line(line)}\n" for line in lines)


def diff(diff: Diff) -> str:
    lines = []
    for change in diff.changes:
        lines.append(
            f"{change.status}: {shorten(change.kernel, _LONGEST_NAME)} ({cells.place(change)})"
        )
        lines += [f"  {line}" for line in cells.change_lines(change)]
        lines += cells.code_lines(change)
    lines += [*(f"warning: {warning}" for warning in diff.warnings), cells.diff_headline(diff)]
    return "".join(f"{cells.one_line(line)}\n" for line in lines)


def wrapped(text: str, width: int = WIDTH, indent: str = "") -> list[str]:
    return textwrap.wrap(
        cells.one_line(text),
        width,
        initial_indent=indent,
        subsequent_indent=f"{indent}  ",
        break_on_hyphens=False,
    )
