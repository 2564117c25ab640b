"""A diff for a terminal: what grew, then what got worse and better."""

from collections import Counter
from collections.abc import Iterator, Sequence

from cudabuild.gate.diff import Change, Diff
from cudabuild.model.size import family_of
from cudabuild.render import cells, changes
from cudabuild.render.labels import labels
from cudabuild.render.text import WIDTH, at_most, worst_families, wrapped

_SHORT_DIFF = 50  # lines; one this short is shown whole
_MOST_PARTS = 4
_MOST_ROWS = {"worse": 7, "better": 3}
_MOST_WARNINGS = 3
_MOST_FIGURE_LINES = 3
_LONGEST_NAME = 160


def diff(diff: Diff, width: int = WIDTH, *, whole: bool = False) -> str:
    lines = changes.totals(diff)
    for title, parts in changes.growth_lists(diff.growth, None if whole else _MOST_PARTS).items():
        lines += [f"{title}:", *parts]
    lines += [""] if lines else []
    # Each change takes a line or more, so a long list need not be rendered to be found too long.
    listed = list(_in_full(diff.changes if whole else diff.changes[: _SHORT_DIFF + 1]))
    lines += listed if whole or len(listed) <= _SHORT_DIFF else _in_short(diff.changes, width)
    warnings = [f"warning: {warning}" for warning in diff.warnings]
    lines += warnings if whole else at_most(warnings, _MOST_WARNINGS)
    return "".join(f"{cells.one_line(line)}\n" for line in (*lines, changes.headline(diff)))


def _in_full(every: Sequence[Change]) -> Iterator[str]:
    short = labels((change.kernel for change in every), _LONGEST_NAME)
    for change in every:
        effect = f", {change.effect}" if change.effect else ""
        yield f"{change.status}: {short[change.kernel]} ({cells.place(change)}){effect}"
        yield from (f"  {line}" for line in changes.figure_lines(change))
        yield from changes.code_lines(change)


def _in_short(every: Sequence[Change], width: int) -> Iterator[str]:
    chosen = {
        effect: worst_families([c for c in every if c.effect == effect], lambda c: c.kernel, most)
        for effect, most in _MOST_ROWS.items()
    }
    shown = (change.kernel for each in chosen.values() for f in each for change in f.shown)
    short = labels(shown, width - 2, (change.kernel for change in every))
    effects = Counter[str | None](change.effect for change in every)
    for effect, families in chosen.items():
        if families:
            yield f"{effect}: {cells.count(effects[effect], 'row')}"
        for family in families:
            for change in family.shown:
                yield f"  {short[change.kernel]}"
                yield f"    {change.status} in {cells.place(change)}"
                figures = "; ".join(changes.figure_lines(change, brief=True))
                yield from wrapped(figures, width, "    ", _MOST_FIGURE_LINES)
            if family.hidden:
                yield f"  and {cells.count(len(family.hidden), 'more row')} of that family"
    for status in ("added", "removed", "changed"):
        rest = Counter(family_of(c.kernel) for c in every if c.status == status and not c.effect)
        if rest:
            name, most = rest.most_common(1)[0]
            rows = f"{cells.count(rest.total(), 'other row')} {status}"
            yield f"{rows}, {most} of them in {labels([name], 40, rest)[name]}"
    yield "For every row, give --all. --arch and --source narrow the comparison."
