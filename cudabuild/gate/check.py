"""The gate: a report, a baseline and limits go in, a verdict comes out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from cudabuild.freshness.project import ProjectTree
from cudabuild.gate import evidence, limits, matching
from cudabuild.gate.baseline import (
    NO_SOURCE,
    Baseline,
    Entry,
    Section,
    Spills,
    entry_of,
    section_key,
    shared_sources,
)
from cudabuild.gate.verdict import Finding, Severity, Verdict, about, cannot_judge
from cudabuild.measure.names import identity
from cudabuild.report.model import UNKNOWN, Function, Report
from cudabuild.report.reports import Selection, select
from cudabuild.settings.model import Settings


class Options(Struct, frozen=True, kw_only=True):
    selection: Selection = Selection()
    limits_only: bool = False
    trust_log: bool = False
    strict: bool = False


def check(
    report: Report,
    baseline: Baseline | None,
    settings: Settings,
    tree: ProjectTree,
    options: Options,
) -> Verdict:
    report = select(report, options.selection)
    rows, findings = evidence.weigh(report, tree)
    findings += evidence.unbuilt(report, options.selection)
    rules = limits.Limits(settings.limits)
    waived = set()
    for row in rows:
        bounds = rules.bounds(row)
        findings += limits.breaches(row, bounds)
        findings += limits.block_size_breach(row, settings.block_size)
        if limits.SPILL_KEY in bounds:
            waived.add(id(row))
    findings += rules.unmatched() if rows else ()
    if options.limits_only:
        if not settings.limits and not settings.block_size:
            message = "no limit is set, so --no-baseline checks only that the build was measured"
            findings.append(Finding(severity="warning", kind="no-limits", message=message))
    elif baseline is None:
        fix = "run `cudabuild baseline` and commit the file, or use --no-baseline for limits only"
        findings.append(cannot_judge("no-baseline", "there is no baseline", fix))
    else:
        findings += evidence.uncovered(report, baseline, tree, options.selection)
        comparison = _Comparison(report, tree, options, settings.spill_tolerance_bytes, waived)
        findings += comparison.against(baseline, rows)
    if report.from_log:
        findings += _log_doubts(report, None if options.limits_only else baseline, options)
    return Verdict(sorted(set(findings), key=_order), len(rows))


def _log_doubts(report: Report, baseline: Baseline | None, options: Options) -> Iterator[Finding]:
    if not options.trust_log:
        message = "a log proves neither its flags nor that it is whole"
        yield cannot_judge("log", message, "build with cudabuild, or pass --trust-log")
        return
    present = Counter((section_key(row), identity(row.name)) for row in report.rows)
    for toolkit in {row.toolkit or UNKNOWN for row in report.rows} if baseline else ():
        assert baseline
        for arch, section in baseline.sections_like(toolkit):
            wanted = Counter(
                item.entry.name
                for item in matching.items_of(section)
                if options.selection.has_arch(arch) and options.selection.has_source(item.source)
            )
            for name in (n for n, count in wanted.items() if present[(toolkit, arch), n] < count):
                yield Finding(
                    severity="cannot-judge",
                    kind="log",
                    message="it is in the baseline but not in the log",
                    fix="give the whole log of a clean build, or run `cudabuild baseline` on it",
                    kernel=name,
                    arch=arch,
                )


class _Comparison:
    def __init__(
        self,
        report: Report,
        tree: ProjectTree,
        options: Options,
        tolerance: int,
        waived: set[int],
    ) -> None:
        self.report, self.tree, self.options = report, tree, options
        self.tolerance, self.waived = tolerance, waived
        self.shared = shared_sources(report)
        self.improved: Severity = "failure" if options.strict else "note"

    def against(self, baseline: Baseline, rows: Sequence[Function]) -> Iterator[Finding]:
        by_section: dict[tuple[str, str], list[Function]] = defaultdict(list)
        for row in rows:
            by_section[section_key(row)].append(row)
        judged = {id(row) for row in rows}
        doubted = {row.source for row in self.report.rows if id(row) not in judged}
        doubted |= {gap.source for gap in self.report.unmeasured}
        built = evidence.measured(self.report)
        for (toolkit, arch), members in by_section.items():
            if (section := baseline.section(toolkit, arch)) is None:
                yield from self._without_section(toolkit, arch, members)
            else:
                # A kernel cannot have moved out of a file that still exists and was not measured.
                seen = built[toolkit][arch] - doubted
                yield from self._with_section(self._known_part(section, seen), arch, members)

    def _known_part(self, section: Section, seen: set[str]) -> Section:
        return {
            source: entries
            for source, entries in section.items()
            if source in seen
            or NO_SOURCE in (source, *seen)
            or self.tree.is_deleted(source)
            or (self.report.from_log and not seen)
        }

    def _without_section(self, toolkit: str, arch: str, rows: list[Function]) -> Iterator[Finding]:
        message = f"it spills, and the baseline has no section for CUDA {toolkit} on {arch}"
        fix = "build with the baseline's toolkit, or add this one with `cudabuild baseline`"
        for row in rows:
            if id(row) not in self.waived and not matching.excuses(
                None, entry_of(row), self.tolerance
            ):
                yield about(row, "cannot-judge", "no-section", message, fix)

    def _with_section(self, section: Section, arch: str, rows: list[Function]) -> Iterator[Finding]:
        now = [matching.Item(row.source or NO_SOURCE, entry_of(row, self.shared)) for row in rows]
        partners, gone = matching.pair(matching.items_of(section), now, self.tolerance)
        for row, (_, entry), partner in zip(rows, now, partners, strict=True):
            before = partner.entry if partner else None
            if before == entry:
                continue
            if id(row) not in self.waived:
                yield from self._spill_changes(row, entry, before)
            if before and entry.max_block_size < before.max_block_size:
                message = (
                    f"its largest block shrank from {before.max_block_size} to "
                    f"{entry.max_block_size} threads; a larger launch now fails"
                )
                yield about(row, "warning", "block-shrank", message)
        for source, entry in gone if not self.report.from_log else ():
            if self.options.selection.has_source(source):
                yield Finding(
                    severity=self.improved if entry.spills_anywhere else "note",
                    kind="gone",
                    message="it is in the baseline, but no longer in the build",
                    kernel=entry.name,
                    source=source or None,
                    arch=arch,
                )

    def _spill_changes(self, row: Function, now: Entry, before: Entry | None) -> Iterator[Finding]:
        callees = zip(
            now.callees, matching.callee_partners(now, before, self.tolerance), strict=True
        )
        grown = [
            ("" if part is now else f"callee {part.name}: ") + _change(old, part)
            for part, old in ((now, before), *callees)
            if not matching.within(part, old, self.tolerance)
        ]
        if not matching.shared_within(now, before, self.tolerance):
            grown.append(_shared_change(before, now))
        for change in grown:
            new = "" if before else f"new {'function' if now.function else 'kernel'}: "
            yield about(row, "failure", "spill" if before else "new-spill", new + change)
        if before and not grown and not matching.excuses(now, before, self.tolerance):
            change = _improvement(before, now)
            yield about(row, self.improved, "improved", f"improved on the baseline: {change}")


def _change(before: Spills | None, now: Spills) -> str:
    stores, loads = before.spills if before else (0, 0)
    return (
        f"spill stores {stores} -> {now.spill_store_bytes} bytes, "
        f"loads {loads} -> {now.spill_load_bytes} bytes"
    )


def _shared_change(before: Entry | None, now: Entry) -> str:
    old = before.shared_spill_bytes if before else 0
    return f"spills into shared memory {old} -> {now.shared_spill_bytes} bytes"


def _improvement(before: Entry, now: Entry) -> str:
    if before.spills != now.spills:
        return _change(before, now)
    if before.shared_spill_bytes != now.shared_spill_bytes:
        return _shared_change(before, now)
    return "a callee spills less"


def _order(finding: Finding) -> tuple[str, ...]:
    return (finding.source or "", finding.kernel or "", finding.arch or "", finding.message)
