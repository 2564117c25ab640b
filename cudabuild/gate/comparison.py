"""What changed for each row since the baseline, and what the build lacks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from cudabuild.gate import matching, slowdowns
from cudabuild.gate.accounts import Account, Accountant, Match, Old
from cudabuild.gate.baseline import RANK, Baseline, Entry, Spills
from cudabuild.gate.places import is_jit, module_of, toolkit_label
from cudabuild.gate.verdict import Finding, Severity, about, cannot_judge
from cudabuild.measure.limit_table import LimitTable
from cudabuild.measure.names import without_parameters
from cudabuild.report.model import UNKNOWN, Function, Report
from cudabuild.report.reports import Selection
from cudabuild.settings.model import Settings

_COMPILE_OR_PRUNE = (
    "run `cudabuild measure`, or the tests under `cudabuild run`; "
    "if this variant is no longer used, run `cudabuild baseline --prune`"
)
_BUILD_OR_PRUNE = (
    "build it, judge a part with --source GLOB, or, if it has left the build, "
    "run `cudabuild baseline --prune`"
)


class Comparison:
    def __init__(
        self,
        report: Report,
        baseline: Baseline,
        accountant: Accountant,
        settings: Settings,
        selection: Selection,
        *,
        strict: bool,
    ) -> None:
        self._report, self._baseline, self._accountant = report, baseline, accountant
        self._settings, self._selection = settings, selection
        self._tolerance, self._limits = settings.spill_tolerance_bytes, LimitTable(settings.limits)
        self._improved: Severity = "failure" if strict else "note"
        self._unmeasured_before = {
            gap.source or accountant.module_names.get(module_of(gap)) for gap in baseline.unmeasured
        }
        self._without_traits: Counter[str] = Counter()

    def findings(self, accounts: Sequence[Account]) -> Iterator[Finding]:
        for account in (a for a in accounts if self._selection.has_arch(a.arch)):
            renamed = Counter(_template(m) for m in account.matches if _is_another_instance(m))
            for match in account.matches:
                if not match.before or match.before.entry != match.now.entry or self._is_odd(match):
                    # Among many instances that came and went, a pair says nothing about traits.
                    is_sure = not _is_another_instance(match) or renamed[_template(match)] == 1
                    yield from self._of_row(match, account.arch, is_sure)
                elif match.now.entry.traits is None:
                    self._count_without_traits(match.before.entry, match.now.entry)
            yield from self._gone(account)
            yield from self._missing(account, accounts)
            yield from self._possible_trades(account)
        yield from self._other_toolkits(accounts)
        yield from self._unknown_traits()

    def _is_odd(self, match: Match) -> bool:
        """Whether a row that equals its entry can still have a finding."""
        assert match.before
        return (
            match.before.toolkit != match.now.place.toolkit
            or match.row.arch in self._baseline.added_archs
        )

    def _of_row(self, match: Match, arch: str, is_sure: bool) -> Iterator[Finding]:
        row, (_, now), old = match
        baseline, before = self._baseline, old and old.entry
        if row.discarded and not (old and old.place.source) and self._is_from_a_binary(arch):
            return  # a binary has only what the device link kept
        limits = self._limits.matching(row)
        spills = not matching.excuses(None, now, self._tolerance)
        is_waived = any(limit.max_spill_bytes is not None for limit in limits)
        if why := self._not_comparable(match, arch):
            if spills and not is_waived:
                yield about(row, "cannot-judge", "no-section", f"it spills, and {why[0]}", why[1])
            return
        source = row.source or (old.place.source if old else None) or None
        for finding in () if is_waived else self._spill_changes(row, now, before):
            yield replace(
                finding, source=source, before=before.total if before else 0, after=now.total
            )
        if not old or not before:
            return
        if spills and not is_waived and arch in baseline.added_archs:
            message = f"it spills {now.total} bytes on an arch that this branch adds"
            yield about(row, "warning", "new-arch", message)
        was = matching.exact_name(matching.Item(old.place, before))
        if was != matching.exact_name(match.now):
            yield about(row, "note", "renamed", f"it takes the place of {was}")
        if not is_sure:
            return
        if now.max_block_size < before.max_block_size and not row.jit:
            message = (
                f"its largest block shrank from {before.max_block_size} to "
                f"{now.max_block_size} threads; a larger launch now fails"
            )
            yield about(row, "warning", "block-shrank", message)
        if before.traits and now.traits:
            for kind, message, cure in slowdowns.slowdowns(before.traits, now.traits):
                if kind not in slowdowns.allowed(limits):
                    severity: Severity = "failure" if kind in self._settings.fail_on else "warning"
                    finding = about(row, severity, kind, message, cure or slowdowns.CURES[kind])
                    yield replace(finding, source=source)
        else:
            self._count_without_traits(before, now)

    def _count_without_traits(self, before: Entry, now: Entry) -> None:
        if not (now.function or now.discarded or before.discarded):
            self._without_traits["now" if now.traits is None else "before"] += 1

    def _is_from_a_binary(self, arch: str) -> bool:
        return any("" in archs.get(arch, ()) for archs in self._baseline.toolkits.values())

    def _not_comparable(self, match: Match, arch: str) -> tuple[str, str] | None:
        """Why, and the fix."""
        baseline, place = self._baseline, match.now.place
        if not match.before and (place.source or place.module) in self._unmeasured_before:
            return "the other build has no figures for it", "compare with a baseline file"
        if baseline.is_one_build:
            has_section = any(arch in archs for archs in baseline.toolkits.values())
        else:
            is_same = not match.before or match.before.toolkit == place.toolkit
            has_section = is_same and baseline.section(place.toolkit, arch) is not None
            # The first Triton kernel of a project is as new as its first of any other kind.
            has_section |= is_jit(place.toolkit) and place.toolkit not in baseline.toolkits
        if has_section:
            return None
        return (
            f"the baseline has no section for {toolkit_label(place.toolkit)} on {arch}",
            "build with the baseline's toolkit, or add this one with `cudabuild baseline`",
        )

    def _spill_changes(self, row: Function, now: Entry, before: Entry | None) -> Iterator[Finding]:
        tolerance = self._tolerance
        callees = zip(now.callees, matching.callee_partners(now, before, tolerance), strict=True)
        grown = [
            ("" if part is now else f"callee {part.name}: ") + _change(old, part)
            for part, old in ((now, before), *callees)
            if not matching.within(part, old, tolerance)
        ]
        if not matching.shared_within(now, before, tolerance):
            grown.append(_shared_change(before, now))
        for change in grown:
            new = "" if before else f"new {'function' if now.function else 'kernel'}: "
            yield about(row, "failure", "spill" if before else "new-spill", new + change)
        if before and not grown and not matching.excuses(now, before, tolerance):
            change = _improvement(before, now)
            yield about(row, self._improved, "improved", f"improved on the baseline: {change}")

    def _is_selected(self, old: Old, account: Account) -> bool:
        if old.place.source or not self._selection.sources:
            return self._selection.has_source(old.place.source)
        return any(place.module == old.place.module for place in account.built)

    def _gone(self, account: Account) -> Iterator[Finding]:
        for old in () if self._report.from_log else account.gone:
            entry = old.entry
            is_expected = self._report.from_binary and (entry.discarded or entry.function)
            is_own = old.toolkit == old.place.toolkit or self._baseline.is_one_build
            if entry.name and is_own and not is_expected and self._is_selected(old, account):
                yield Finding(
                    severity=self._improved if entry.spills_anywhere else "note",
                    kind="gone",
                    message="it is in the baseline, but no longer in the build",
                    kernel=entry.name,
                    source=old.place.source or None,
                    arch=account.arch,
                )

    def _missing(self, account: Account, accounts: Sequence[Account]) -> Iterator[Finding]:
        arch, report = account.arch, self._report
        missing = [
            old
            for old in account.missing
            if self._is_selected(old, account) and not self._accountant.is_doubted(old.place)
        ]
        archs = sorted({other.arch for other in accounts if other.built})
        if not missing or not archs or arch == UNKNOWN:
            return
        if arch not in archs:
            build = "run `cudabuild measure`" if is_jit(missing[0].toolkit) else "build it"
            fix = f"{build}, or judge only what was built: --arch {','.join(archs)}"
            yield cannot_judge("arch-missing", f"the baseline's {arch} was not built", fix)
            return
        anywhere = {place[1:] for other in accounts for place in other.built}
        for place, entry in {old.place: old.entry for old in reversed(missing)}.items():
            lacking, fix = "has no record", _BUILD_OR_PRUNE
            if report.from_log:
                lacking = "not in the log"
                fix = "give the whole log of a clean build, or run `cudabuild baseline` on it"
            elif report.from_binary:
                lacking = f"the binary does not show that it was built for {arch}"
                fix = "give every binary, judge a part with --source GLOB, or update the baseline"
            elif place[1:] in anywhere:
                lacking = f"was not built for {arch}"
            if is_jit(place.toolkit) and not report.from_binary:
                fix = _COMPILE_OR_PRUNE
            yield Finding(
                severity="cannot-judge",
                kind="log" if report.from_log else "source-missing",
                message=f"it is in the baseline but {lacking}",
                fix=fix,
                kernel=entry.name or None,
                source=place.source or None,
                target=place.module or None,
                variant=entry.variant or None,
                arch=arch,
            )

    def _possible_trades(self, account: Account) -> Iterator[Finding]:
        """A binary does not say which of several namesakes came from which source."""
        figures = defaultdict(set)
        for _, now, old in () if self._report.from_log else account.matches:
            if (
                old
                and not (old.place.source and now.place.source)
                and RANK not in old.entry.variant
            ):
                figures[old.entry.name, now.place.module].add(old.entry.total)
        if names := sorted({name for (name, _), totals in figures.items() if len(totals) > 1}):
            others = f" or one of {len(names) - 1} others" if names[1:] else ""
            yield Finding(
                severity="warning",
                kind="namesakes",
                message=f"several kernels have this name{others}, "
                "and a binary does not say which is which",
                fix="gate the build as well, so that they cannot trade spills unseen",
                kernel=names[0],
                arch=account.arch,
            )

    def _other_toolkits(self, accounts: Sequence[Account]) -> Iterator[Finding]:
        matches = (match for account in accounts for match in account.matches)
        pairs = {(m.before.toolkit, m.now.place.toolkit) for m in matches if m.before}
        for old, new in sorted(pair for pair in pairs if pair[0] != pair[1]):
            toolkits = f"{toolkit_label(old)} and {toolkit_label(new)}"
            if self._baseline.is_one_build:
                message = f"the two builds come from {toolkits}, which may explain a change"
                yield Finding(severity="warning", kind="toolkit-differs", message=message)
            elif self._settings.fail_on:
                message = f"fail-on needs one toolkit, and the baseline and build have {toolkits}"
                yield cannot_judge("no-section", message, "run `cudabuild baseline`")
        for gap in self._baseline.unmeasured:
            message = f"the other build has no figures here: {gap.reason}"
            yield Finding(
                severity="warning",
                kind="unmeasured-before",
                message=message,
                source=gap.source,
                target=gap.target,
            )

    def _unknown_traits(self) -> Iterator[Finding]:
        """Unknown is not "none", so `fail-on` cannot pass on it."""
        severity: Severity = "cannot-judge" if self._settings.fail_on else "note"
        if number := self._without_traits["before"]:
            message = f"the baseline has only the spills of {number} rows, and no other slowdowns"
            fix = "run `cudabuild baseline` on the accepted code, and commit the file"
            yield Finding(severity=severity, kind="no-traits", message=message, fix=fix)
        if (number := self._without_traits["now"]) and self._settings.fail_on:
            message = f"the machine code of {number} rows was not read, and fail-on needs it"
            yield cannot_judge(
                "no-traits", message, "build again, and gate the build or its binary"
            )


def _is_another_instance(match: Match) -> bool:
    old, new = match.before, match.now.entry.name
    return bool(
        old
        and old.entry.name != new
        and without_parameters(old.entry.name) != without_parameters(new)
    )


def _template(match: Match) -> str:
    return matching.template_of(match.now.entry.name)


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
