"""Accept a build into the baseline."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from cudabuild._util.errors import CudabuildError
from cudabuild.freshness.project import ProjectTree
from cudabuild.gate import jit, matching, slowdowns, supported_gpus, validity
from cudabuild.gate.accounts import Account, Accountant, Old
from cudabuild.gate.baseline import NO_SOURCE, Baseline, Entry, Section, entries_of, section_key
from cudabuild.gate.places import toolkit_label, toolkit_of
from cudabuild.report.model import Function, Report
from cudabuild.report.reports import EVERYTHING, Selection
from cudabuild.settings.model import Settings


def updated(
    old: Baseline | None,
    report: Report,
    tree: ProjectTree,
    settings: Settings,
    selection: Selection = EVERYTHING,
    *,
    prune: bool = False,
) -> Baseline:
    """Replace what the build measured. What it may only have left out keeps its entries.

    `prune` drops those too, from the toolkits that were used.
    """
    report = jit.gated(report, settings)
    rows, doubts = validity.rows_to_judge(report if prune else _built_part(report), tree)
    if doubts:
        reasons = [f"{d.source}: {d.message}" if d.source else d.message for d in doubts]
        raise CudabuildError(
            "this build cannot become the baseline:\n  " + "\n  ".join(reasons[:20]),
            "; ".join(dict.fromkeys(doubt.fix for doubt in doubts if doubt.fix)),
        )
    toolkits = _kept(old, report, rows, tree, selection, prune) if old else {}
    for info in report.objects:
        for arch in info.archs:
            section = toolkits.setdefault(toolkit_of(info), {}).setdefault(arch, {})
            if info.source:
                section.setdefault(info.source, [])
    missing = supported_gpus.missing_gpus(report, settings, selection)
    rows = jit.with_best_candidates(rows)
    for row, entry in zip(rows, entries_of(rows), strict=True):
        toolkit, arch = section_key(row)
        section = toolkits.setdefault(toolkit, {}).setdefault(arch, {})
        entry = replace(entry, missing_gpus=missing[id(row)]) if id(row) in missing else entry
        section.setdefault(row.source or NO_SOURCE, []).append(entry)
    return Baseline(toolkits=toolkits)


def standing_in(report: Report, tree: ProjectTree, settings: Settings) -> Baseline:
    """A baseline from a build of another time, whose files need not be as they were.

    One library that has no figures leaves the others to be compared.
    """
    gaps = [g for g in report.unmeasured if (g.source or g.target) and not (g.failed or g.unbuilt)]
    others = [gap for gap in report.unmeasured if gap not in gaps]
    sound = replace(
        report,
        recipe=None,
        inputs={},
        complete=report.complete or bool(gaps and not others),
        unmeasured=others,
        objects=[replace(info, inputs={}, header_search=None) for info in report.objects],
        kernels=[row for row in report.kernels if not gaps or row.spill_store_bytes is not None],
        functions=[r for r in report.functions if not gaps or r.spill_store_bytes is not None],
    )
    if gaps and not sound.rows:
        sound = replace(sound, complete=False, unmeasured=report.unmeasured)
    made = updated(None, sound, tree, settings, prune=True)
    return replace(made, is_one_build=True, unmeasured=gaps)


def _kept(
    old: Baseline,
    report: Report,
    rows: Sequence[Function],
    tree: ProjectTree,
    selection: Selection,
    prune: bool,
) -> dict[str, dict[str, Section]]:
    accountant = Accountant(
        old, report, rows, tree.is_deleted, some_sources=bool(selection.sources)
    )
    accounts = list(accountant.accounts())
    built = {place.source or place.module for account in accounts for place in account.built}

    def leaving(account: Account) -> Iterator[Old]:
        if not account.built and not prune:
            return
        # A log names no compiles, so it stands for its whole section.
        replaces_all = account.built and (prune or report.from_log)
        kept = {
            id(each)
            for each in account.missing
            if not replaces_all and (not prune or (each.place.source or each.place.module) in built)
        }
        matched = (match.before for match in account.matches if match.before)
        for each in (*matched, *account.gone, *account.missing):
            if id(each) not in kept and each.toolkit == each.place.toolkit:
                yield each
        # A library of another toolkit has left the build.
        yield from (e for e in account.missing if prune and e.place.is_binary and e.place.source)

    dropped = {
        (each.toolkit, account.arch, each.place.source, id(each.entry) if each.entry.name else 0)
        for account in accounts
        for each in leaving(account)
    }
    toolkits: dict[str, dict[str, Section]] = {}
    for toolkit, archs in old.toolkits.items():
        for arch, section in archs.items():
            rest: Section = {}
            for source, entries in section.items():
                left = [e for e in entries if (toolkit, arch, source, id(e)) not in dropped]
                if left or not (entries or (toolkit, arch, source, 0) in dropped):
                    rest[source] = left
            if rest or not (section and prune):
                toolkits.setdefault(toolkit, {})[arch] = rest
    return toolkits


def _built_part(report: Report) -> Report:
    """What was left to another build keeps its entries, unless it shares a source with this one."""
    built = {info.source for info in report.objects}
    gaps = [gap for gap in report.unmeasured if not gap.unbuilt or gap.source in built]
    return replace(report, unmeasured=gaps, complete=not gaps) if report.unmeasured else report


def describe_changes(old: Baseline | None, new: Baseline) -> Iterator[str]:
    """A line for each spill or slowdown that is accepted, and a count of the other changes."""
    old = old or Baseline(toolkits={})
    keys = {
        (t, arch) for side in (old, new) for t, archs in side.toolkits.items() for arch in archs
    }
    for toolkit, arch in sorted(keys):
        sides = [matching.items_of(toolkit, b.section(toolkit, arch) or {}) for b in (old, new)]
        yield from (f"{toolkit_label(toolkit)} {arch}: {line}" for line in _changes(*sides))


def _changes(before: list[matching.Item], now: list[matching.Item]) -> Iterator[str]:
    partners, unpaired = matching.pair(before, now, 0)
    added = moved = 0
    for item, partner in zip(now, partners, strict=True):
        entry, old = item.entry, None if partner is None else before[partner].entry
        for gpu in entry.missing_gpus:
            if not old or gpu not in old.missing_gpus:
                yield f"{_label(item)}: it does not run on {gpu}"
        if partner is None or old is None:
            added += not entry.spills_anywhere
            yield from [f"new {_label(item)}: {_figures(entry)}"] * entry.spills_anywhere
            continue
        if _figures(old) != _figures(entry):
            yield f"{_label(item)}: {_figures(old)} -> {_figures(entry)}"
        if old.traits and entry.traits:
            changes = slowdowns.slowdowns(old.traits, entry.traits)
            yield from (f"{_label(item)}: {change.message}" for change in changes)
        moved += (before[partner].place.source, old.name) != (item.place.source, entry.name)
    gone = [before[index] for index in unpaired]
    yield from (f"removed {_label(item)}" for item in gone if item.entry.spills_anywhere)
    removed = sum(not item.entry.spills_anywhere for item in gone)
    counts = {
        "added with no spill": added,
        "removed with no spill": removed,
        "moved or renamed": moved,
    }
    yield from (f"{count} {what}" for what, count in counts.items() if count)


def _label(item: matching.Item) -> str:
    return f"{item.entry.name} in {item.place.source}" if item.place.source else item.entry.name


def _figures(entry: Entry) -> str:
    parts = ["{}/{} bytes stored/loaded".format(*entry.spills)]
    if entry.shared_spill_bytes:
        parts.append(f"{entry.shared_spill_bytes} bytes into shared memory")
    parts += ["callee {} {}/{}".format(callee.name, *callee.spills) for callee in entry.callees]
    return ", ".join([*parts, f"blocks up to {entry.max_block_size}"])
