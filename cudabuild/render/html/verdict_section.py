"""The top of the page: the verdict, what changed, and what to do."""

import shlex
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from cudabuild.gate.verdict import Finding, Kind, Verdict
from cudabuild.model.report import Report
from cudabuild.render import cells
from cudabuild.render.html.table import KernelTable

_OPEN_FINDINGS, _MOST_FINDINGS = 3, 200
_MOST_CAVEATS = 5
_LONGEST_NAME = 120
_SPILLS: tuple[Kind, ...] = ("spill", "new-spill")
_OUTCOMES = (("pass", "Passed"), ("fail", "Failed"), ("unknown", "Cannot judge"))


class Commands(NamedTuple):
    """As this project needs them typed."""

    accept: Sequence[str] = ("cudabuild", "baseline")
    inputs: Sequence[str] | None = ()  # for explain; None if it cannot use them


def title(verdict: Verdict | None) -> str:
    return _OUTCOMES[verdict.exit_status][1] if verdict else "No baseline"


def banner(report: Report, verdict: Verdict | None) -> str:
    kind = _OUTCOMES[verdict.exit_status][0] if verdict else "none"
    caveats = cells.caveats(report)
    more = [f"and {len(caveats) - _MOST_CAVEATS} more"] if len(caveats) > _MOST_CAVEATS else []
    items = "".join(f"<li>{escape(line)}</li>" for line in (*caveats[:_MOST_CAVEATS], *more))
    return (
        f'<header id="verdict" class="{kind}"><h1>{title(verdict)}</h1>'
        f"<p>{escape(_because(verdict))}</p>"
        f'<p class="muted">{escape(cells.summary(report))}</p><ul>{items}</ul></header>'
    )


def changes(verdict: Verdict | None, table: KernelTable) -> str:
    if not verdict:
        return "<p>There is no baseline to compare with.</p>"
    findings = cells.gravest_first(verdict)
    if not findings:
        return "<p>Nothing that the gate watches has changed.</p>"
    cards = [_card(finding, table) for finding in findings[:_MOST_FINDINGS]]
    if len(findings) > _MOST_FINDINGS:
        rest = len(findings) - _MOST_FINDINGS
        cards.append(
            f'<li>{rest} more: the <a href="#show=regressed">table</a> starts with them.</li>'
        )
    first, others = "".join(cards[:_OPEN_FINDINGS]), "".join(cards[_OPEN_FINDINGS:])
    more = cells.count(len(findings) - _OPEN_FINDINGS, "more finding")
    folded = f"<details><summary>{more}</summary><ol>{others}</ol></details>" if others else ""
    return f'<ol aria-label="Findings">{first}</ol>{folded}'


def steps(verdict: Verdict | None, commands: Commands) -> str:
    if not verdict:
        listed = [("Accept this build, and commit the file", shlex.join(commands.accept))]
    else:
        listed = cells.next_steps(verdict, commands.accept, commands.inputs)[::-1]
        failures = verdict.of("failure")
        remedies = (f.fix or f.message for f in failures[:1])
        listed[:0] = [(remedy[0].upper() + remedy[1:].rstrip("."), "") for remedy in remedies]
        if verdict.against and any(finding.kind in _SPILLS for finding in failures):
            listed.append(("To accept a spill, give its kernel a limit with max-spill-bytes", ""))
        fixes = dict.fromkeys(f.fix or f.message for f in verdict.of("cannot-judge"))
        listed += [(f"So that it can be judged: {fix}", "") for fix in list(fixes)[:_MOST_CAVEATS]]
        if (
            commands.accept
            and not listed
            and any(finding.kind == "improved" for finding in verdict.findings)
        ):
            listed = [("To keep the improvement", shlex.join(commands.accept))]
    items = (
        f"<li>{escape(purpose)}{f':<pre>{escape(command)}</pre>' if command else '.'}</li>"
        for purpose, command in listed
    )
    to_time = _changed_code(verdict) if verdict else ""
    return (f"<ul>{''.join(items)}</ul>" * bool(listed) + to_time) or "<p>Nothing.</p>"


def _changed_code(verdict: Verdict) -> str:
    if not (listed := cells.changed_kernels(verdict, _MOST_FINDINGS, _LONGEST_NAME)):
        return ""
    items = [f"<li><code>{escape(name)}</code> {escape(where)}</li>" for name, where in listed]
    if rest := len(verdict.changed) - len(listed):
        items.append(f"<li>and {rest} more</li>")
    title = f"Time the {cells.count(len(verdict.changed), 'kernel')} whose code changed"
    return f"<details><summary>{title}</summary><ul>{''.join(items)}</ul></details>"


def _because(verdict: Verdict | None) -> str:
    if not verdict:
        return "No limit is broken, and these figures were not compared with anything."
    judged = cells.account(verdict)
    judged += f", against {verdict.against}" if verdict.against else ""
    if verdict.exit_status == 1:
        return f"{cells.count(len(verdict.of('failure')), 'finding')} in {judged}."
    if verdict.exit_status == 2:
        first = verdict.of("cannot-judge")[0]
        return f"{first.source}: {first.message}" if first.source else first.message
    warned = f" It has {warnings}." if (warnings := cells.warnings_by_kind(verdict)) else ""
    if verdict.is_limits_only:
        return f"No limit is broken, in {judged}. They were compared with no baseline.{warned}"
    return f"No spill grew and no limit is broken, in {judged}.{warned}"


def _card(finding: Finding, table: KernelTable) -> str:
    row = table.row_of(finding)
    name = f"<code>{escape(table.label(row) if row else finding.kernel or '')}</code>"
    where = ", ".join(
        dict.fromkeys(filter(None, (finding.source, finding.target, finding.variant, finding.arch)))
    )
    # One part can grow while the total shrinks, and then only the message says what is wrong.
    before, after = finding.before or 0, finding.after
    has_figures = after is not None and (after > before or finding.kind == "improved")
    parts = [
        f'<span class="badge">{cells.SEVERITY_TITLES[finding.severity]}</span> ',
        f'<a href="#{table.anchor(row)}">{name}</a>' if row else name,
        f' <span class="muted">{escape(where)}</span>',
        f'<p class="figures">{before} &rarr; <b>{after}</b> spill bytes</p>' * has_figures,
        f"<p>{escape(finding.message)}</p>",
        f'<p class="fix">{escape(finding.fix)}</p>' if finding.fix else "",
    ]
    return f'<li class="{finding.severity}">{"".join(parts)}</li>'
