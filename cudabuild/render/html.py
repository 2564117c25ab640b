"""report.html: one file, with its style, script and data inside."""

import json
from collections import defaultdict
from html import escape
from pathlib import Path
from string import Template

import msgspec

from cudabuild.gate.verdict import Verdict
from cudabuild.measure.names import shorten
from cudabuild.measure.occupancy import registers_curve
from cudabuild.render import cells
from cudabuild.report.model import Function, Kernel, ObjectInfo, Report
from cudabuild.report.reports import worst_first
from cudabuild.report.storage import MARK

PAGE_ROWS = 200
_PAGE = Path(__file__).parent / "page"
_MOST_FINDINGS = 200
_SHORT_NAME = 70


def report(report: Report, verdict: Verdict | None = None) -> str:
    """With a `verdict`, the page shows the changes against the baseline."""
    rows = worst_first(report.rows)
    findings = defaultdict(list)
    for finding in verdict.findings if verdict else ():
        findings[finding.kernel, finding.source, finding.arch].append(finding.message)
    curves: dict[tuple[tuple[int, float], ...], int] = {}
    data = [
        {
            **msgspec.to_builtins(row),
            "mangled": None,
            "short": shorten(row.name, _SHORT_NAME),
            "spill": row.worst_spill,
            "findings": findings.get((row.name, row.source, row.arch), []),
            "curve": curves.setdefault(_curve(row), len(curves)),
        }
        for row in rows
    ]
    payload = json.dumps(
        {"rows": data, "curves": list(curves), "pageRows": PAGE_ROWS}, separators=(",", ":")
    )
    return Template((_PAGE / "page.html").read_text()).substitute(
        mark=MARK,
        style=(_PAGE / "page.css").read_text(),
        script=(_PAGE / "page.js").read_text(),
        data=payload.replace("<", "\\u003c"),
        summary=escape(cells.summary(report)),
        caveats="".join(f"<li>{escape(line)}</li>" for line in cells.caveats(report)),
        legend=escape(" ".join([cells.LEGEND, *cells.occupancy_basis(report)])),
        changes=_changes(verdict),
        rows="".join(map(_plain_row, rows[:PAGE_ROWS])),
        objects="".join(map(_object, report.objects)) or "<p>The input names no objects.</p>",
    )


def fragment(report: Report) -> str:
    """A bare table, for a notebook."""
    headings = "".join(f"<th>{heading}</th>" for heading in ("kernel", "source", *cells.HEADINGS))
    rows = "".join(map(_plain_row, worst_first(report.rows)))
    notes = "".join(
        f"<p>{escape(line)}</p>" for line in (*cells.caveats(report), cells.summary(report))
    )
    return f"<table><thead><tr>{headings}</tr></thead><tbody>{rows}</tbody></table>{notes}"


def _curve(row: Function) -> tuple[tuple[int, float], ...]:
    return tuple(registers_curve(row)) if isinstance(row, Kernel) else ()


def _plain_row(row: Function) -> str:
    """For readers that run no script, such as a CI system's artifact viewer."""
    texts = (shorten(row.name, _SHORT_NAME), row.source or "", *cells.figures(row))
    return f"<tr>{''.join(f'<td>{escape(text)}</td>' for text in texts)}</tr>\n"


def _changes(verdict: Verdict | None) -> str:
    if verdict is None:
        return "<p>There is no baseline to compare with.</p>"
    findings = cells.gravest_first(verdict)
    items = [
        f'<li><b class="{f.severity}">{cells.SEVERITY_TITLES[f.severity]}</b> '
        f"<code>{escape(shorten(f.kernel or '', _SHORT_NAME))}</code> "
        f"{escape(cells.place(f))}{': ' if cells.place(f) else ''}{escape(f.message)}</li>"
        for f in findings[:_MOST_FINDINGS]
    ]
    if len(findings) > _MOST_FINDINGS:
        items.append(f"<li>and {len(findings) - _MOST_FINDINGS} more</li>")
    return f"<p>{escape(cells.headline(verdict).capitalize())}.</p><ul>{''.join(items)}</ul>"


def _object(info: ObjectInfo) -> str:
    title = " ".join(
        filter(None, (info.source or "from the log", info.target and f"({info.target})"))
    )
    texts = (" ".join(info.flags), *info.warnings)
    body = "".join(f"<pre>{escape(text)}</pre>" for text in texts)
    return f"<details><summary>{escape(title)}</summary>{body}</details>\n"
