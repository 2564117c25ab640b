"""The page answers three questions: did it pass, what changed, and what to do."""

import json
import shlex
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template

from cudabuild.gate.verdict import Verdict
from cudabuild.model.report import ObjectInfo, Report
from cudabuild.model.report_folder import MARK
from cudabuild.model.timing import Times
from cudabuild.render import cells
from cudabuild.render.html import charts, verdict_section
from cudabuild.render.html.table import PAGE_ROWS, KernelTable

_HERE = Path(__file__).parent


def report(
    report: Report,
    verdict: Verdict | None = None,
    commands: verdict_section.Commands | None = None,
    times: Times | None = None,
) -> str:
    """`verdict` is none where there is no baseline."""
    table, commands = KernelTable(report, verdict), commands or verdict_section.Commands()
    rows, curves = table.as_data()
    data = {"rows": rows, "curves": curves, "pageRows": PAGE_ROWS, "explain": commands.inputs}
    return Template((_HERE / "page.html").read_text()).substitute(
        mark=MARK,
        style=(_HERE / "page.css").read_text(),
        script=(_HERE / "page.js").read_text(),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        title=escape(verdict_section.title(verdict)),
        verdict=verdict_section.banner(report, verdict),
        changes=verdict_section.changes(verdict, table),
        steps=verdict_section.steps(verdict, commands, table),
        digits=max(table.widest_figure(), len("stores")),
        headings=table.headings(),
        rows=table.plain_rows(),
        cut=table.cut_notice(),
        legend=escape(" ".join([cells.LEGEND, *cells.occupancy_basis(report)])),
        size=charts.size(report.size),
        time=charts.time(times),
        objects=_objects(report.objects),
    )


def fragment(report: Report) -> str:
    """A bare table, for a notebook."""
    table = KernelTable(report, None)
    notes = (f"<p>{escape(line)}</p>" for line in (*cells.caveats(report), cells.summary(report)))
    return (
        f"<table><thead>{table.headings(plain=True)}</thead><tbody>{table.plain_rows(plain=True)}"
        f"</tbody></table>{table.cut_notice()}{''.join(notes)}"
    )


def _objects(objects: Sequence[ObjectInfo]) -> str:
    parts = []
    for info in (info for info in objects if info.flags or info.warnings):
        title = (info.source or "from the log") + (f" ({info.target})" if info.target else "")
        body = (f"<pre>{escape(text)}</pre>" for text in (shlex.join(info.flags), *info.warnings))
        parts.append(f"<details><summary>{escape(title)}</summary>{''.join(body)}</details>\n")
    return "".join(parts) or '<p class="muted">The input does not say how it was compiled.</p>'
