"""The page answers three questions: did it pass, what changed, and what to do."""

import json
import shlex
from collections import defaultdict
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import NamedTuple

from cudabuild.gate.verdict import Verdict
from cudabuild.model.report import ObjectInfo, PartSize, Report, Size
from cudabuild.model.report_folder import MARK
from cudabuild.model.timing import Slow, Timed, Times
from cudabuild.render import cells
from cudabuild.render.html import verdict_section
from cudabuild.render.html.table import PAGE_ROWS, KernelTable

_HERE = Path(__file__).parent
_MOST_BARS = 10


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
        steps=verdict_section.steps(verdict, commands),
        digits=max(table.widest_figure(), len("stores")),
        headings=table.headings(),
        rows=table.plain_rows(),
        cut=table.cut_notice(),
        legend=escape(" ".join([cells.LEGEND, *cells.occupancy_basis(report)])),
        size=_size_chart(report.size),
        time=_time_chart(times),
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


class _Bar(NamedTuple):
    label: str
    text: str
    length: float
    start: float = 0
    second_part: float = 0  # of the length


def _size_chart(total: Size | None) -> str:
    """Code size and build time are shown as bars, which need no script."""
    if not total:
        return '<p class="muted">The input does not show its size.</p>'
    saving = f" --compress-mode=size would save about {cells.size(total.compression_saves)}."
    archs = [
        _Bar(a.arch, cells.size(a.bytes), a.bytes, second_part=a.ptx_bytes) for a in total.by_arch
    ]
    key = ' <span class="key"></span>machine code <span class="key second"></span>PTX'
    return (
        f"<p>{cells.size(total.bytes)} of device "
        f"code.{saving if total.compression_saves else ''}</p>"
        + "".join(f"<p>{escape(line)}</p>" for line in cells.repeated_lines(total))
        + _charts(
            _chart(f"What dropping an arch would save <small>{key}</small>", archs, len(archs)),
            _chart("By source", _parts(total.by_source)),
            _chart("By kernel family, unpacked", _parts(cells.families(total.by_family, 48))),
        )
    )


def _time_chart(times: Times | None) -> str:
    if not times:
        return '<p class="muted">The last build compiled nothing, or the input has no times.</p>'
    whole = max(step.started + step.seconds for step in times.steps)
    longest = sorted(times.steps, key=lambda step: -step.seconds)[: 2 * _MOST_BARS]
    timeline = [
        _timed(step)._replace(start=step.started)
        for step in sorted(longest, key=lambda s: s.started)
    ]
    programs: dict[str, float] = defaultdict(float)
    for stage in times.stages:
        programs[stage.name] += stage.seconds
    totals = [Timed(name, 0, seconds) for name, seconds in programs.items()]
    shown = f", of which the {len(longest)} longest are shown" * (len(longest) < len(times.steps))
    return f"<p>{whole:.1f} s for {cells.count(len(times.steps), 'step')}{shown}.</p>" + _charts(
        _chart("When each ran", timeline, len(timeline)),
        _chart("By stage, over all sources", _longest_first(totals)),
        _chart("Kernels, in ptxas", _longest_first(cells.timed_kernels(times.kernels, 70))),
    )


def _parts(parts: Sequence[PartSize]) -> list[_Bar]:
    return [_Bar(part.name, cells.size(part.bytes), part.bytes) for part in parts]


def _timed(timed: Timed | Slow) -> _Bar:
    return _Bar(timed.name, f"{timed.seconds:.2f} s", timed.seconds)


def _longest_first(items: Sequence[Timed | Slow]) -> list[_Bar]:
    return [_timed(item) for item in sorted(items, key=lambda item: -item.seconds)]


def _charts(*charts: str) -> str:
    return f'<div class="charts">{"".join(charts)}</div>'


def _chart(caption: str, bars: Sequence[_Bar], most: int = _MOST_BARS) -> str:
    """`caption` is markup."""
    if not (scale := max((bar.start + bar.length for bar in bars), default=0) / 100):
        return ""
    lines = [
        f'<li><span title="{escape(bar.label)}">{escape(bar.label)}</span>'
        f'<span class="track"><i style="margin-left:{bar.start / scale:.1f}%;'
        f'width:{(bar.length - bar.second_part) / scale:.1f}%"></i>'
        + f'<i class="second" style="width:{bar.second_part / scale:.1f}%"></i>'
        * bool(bar.second_part)
        + f"</span><span>{bar.text}</span></li>"
        for bar in bars[:most]
    ]
    more = f'<p class="muted">and {len(bars) - most} more</p>' * (len(bars) > most)
    return f"<figure><figcaption>{caption}</figcaption><ul>{''.join(lines)}</ul>{more}</figure>"
