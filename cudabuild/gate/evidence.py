"""Whether a report may be believed: finished, current, optimised and whole."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from cudabuild.freshness.fingerprint import Cause, Difference
from cudabuild.freshness.project import ProjectTree
from cudabuild.gate.baseline import NO_SOURCE, Baseline, module_of, section_key
from cudabuild.gate.verdict import Finding, cannot_judge
from cudabuild.measure.names import identity
from cudabuild.report.model import UNKNOWN, Function, ObjectInfo, Report, release_name
from cudabuild.report.reports import Selection, files_selected, missing_archs

_REBUILD = "build again"
_REBUILD_ALL = (
    "build again; under `cudabuild run` or `cudabuild nvcc`, "
    "first clean and delete the report folder"
)
_REBUILD_OR_FORGET = (
    "build again; if that build is no longer in use, delete the report folder first"
)


class Evidence(NamedTuple):
    rows: list[Function]  # those that can be judged
    doubts: list[Finding]


def weigh(report: Report, tree: ProjectTree) -> Evidence:
    doubts = [cannot_judge("unmeasured", g.reason, g.fix, g.source) for g in report.unmeasured]
    if not report.complete and not doubts:
        doubts.append(cannot_judge("unmeasured", "the report is not complete", _REBUILD))
    scripts = tree.since_build(report)
    doubts += [cannot_judge("stale", f"{why} since the build", _REBUILD_ALL) for why in scripts]
    stale = set()
    for info in report.objects:
        if differences := tree.since_compile(info):
            stale.add((info.source, info.target))
            doubts.append(_stale_object(info, differences[0]))
    culprits = {info.source: info.unoptimized_by for info in report.objects if info.unoptimized_by}
    culprits = {row.source: "its flags" for row in report.rows if not row.optimized} | culprits
    for source, flag in culprits.items():
        message = f"optimisation was turned off by {flag}, which hides spills"
        fix = "gate a release or lineinfo build"
        doubts.append(cannot_judge("unoptimized", message, fix, source))
    rows = [
        row
        for row in ([] if scripts else report.rows)
        if row.optimized
        and (row.source, row.target) not in stale
        and row.spill_store_bytes is not None
        and row.spill_load_bytes is not None
    ]
    if not doubts and len(rows) < len(report.rows):
        doubts.append(cannot_judge("unmeasured", "some kernels have no spill figures", _REBUILD))
    if not doubts and not rows:
        fix = "build the project with cudabuild first, and check any --arch or --source"
        doubts.append(cannot_judge("unmeasured", "no kernel was measured", fix))
    return Evidence(without_copies(rows) if report.from_binary else rows, doubts)


def without_copies(rows: list[Function]) -> list[Function]:
    """The wheels for several Pythons, or a wheel and its module, hold each kernel once each."""
    kept, most = [], Counter[object]()
    in_file = Counter[object]()
    for row in rows:
        key = (module_of(row), row.name, row.arch, row.code_hash)
        in_file[key, row.target] += 1
        if row.source or not row.code_hash or in_file[key, row.target] > most[key]:
            most[key] += 1
            kept.append(row)
    return kept


def measured(report: Report) -> dict[str, dict[str, set[str]]]:
    """The sources that have figures, by toolkit and arch."""
    sources: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for info in report.objects:
        for arch in info.archs if info.source else ():
            sources[release_name(info.toolkit) or UNKNOWN][arch].add(info.source or NO_SOURCE)
    for row in report.rows:
        sources[row.toolkit or UNKNOWN][row.arch or UNKNOWN].add(row.source or NO_SOURCE)
    return sources


def unbuilt(report: Report, selection: Selection) -> Iterator[Finding]:
    return (cannot_judge("arch-missing", *advice) for advice in missing_archs(report, selection))


def unmatched_sources(
    report: Report, baseline: Baseline | None, selection: Selection
) -> Iterator[Finding]:
    """In a binary, --source names one of its files, or a source of the baseline."""
    if not report.from_binary or not selection.sources or files_selected(report, selection):
        return
    sections = (
        s for archs in (baseline.toolkits.values() if baseline else ()) for s in archs.values()
    )
    if not any(
        source and selection.has_source(source) for section in sections for source in section
    ):
        message = "--source matches no file of the binary, and no source of the baseline"
        yield cannot_judge("source-missing", message, "correct it")


def not_in_binary(
    report: Report, baseline: Baseline, tree: ProjectTree, selection: Selection
) -> Iterator[Finding]:
    """A binary names no sources, so one counts as built if any of its kernels is there."""
    present = defaultdict(set)
    for row in report.rows if report.from_binary else ():
        present[section_key(row)].add(identity(row.name))
    for (toolkit, arch), names in present.items():
        section = baseline.section(toolkit, arch) or {}
        # Away from the project, a file that is not there proves nothing.
        is_in_project = not all(map(tree.is_deleted, (s for s in section if s[:1] not in "<")))
        parts = defaultdict(list)
        for source, entries in section.items():
            for entry in entries:
                parts[source or ("" if selection.sources else entry.target)].append(entry)
        for source, entries in parts.items():
            kernels = {
                entry.name for entry in entries if not entry.function and not entry.discarded
            }
            is_wanted = selection.has_source(source) and not (
                is_in_project and source in section and tree.is_deleted(source)
            )
            if source and kernels and is_wanted and kernels.isdisjoint(names):
                message = (
                    f"it is in the baseline, but the binary has none of its kernels for {arch}"
                )
                fix = "give every binary, judge a part with --source GLOB, or update the baseline"
                yield cannot_judge("source-missing", message, fix, source)


def uncovered(
    report: Report, baseline: Baseline, tree: ProjectTree, selection: Selection
) -> Iterator[Finding]:
    """What the baseline has and the build left out."""
    explained = {gap.source for gap in report.unmeasured}
    for toolkit, built in measured(report).items():
        anywhere = set().union(*built.values())
        for arch, section in baseline.sections_like(toolkit):
            wanted = [
                source
                for source in section
                if selection.has_source(source) and not tree.is_deleted(source)
            ]
            if not selection.has_arch(arch) or arch == UNKNOWN:
                continue
            if arch not in built:
                fix = f"build it, or judge only what was built: --arch {','.join(sorted(built))}"
                yield cannot_judge("arch-missing", f"the baseline's {arch} was not built", fix)
                continue
            for source in () if NO_SOURCE in built[arch] else wanted:
                if source in built[arch] or source in explained or source == NO_SOURCE:
                    continue
                lacking = f"was not built for {arch}" if source in anywhere else "has no record"
                fix = (
                    "build it, judge a part with --source GLOB, or, if it has left the build, "
                    "run `cudabuild baseline --prune`"
                )
                yield cannot_judge(
                    "source-missing", f"it is in the baseline but {lacking}", fix, source
                )


def _stale_object(info: ObjectInfo, why: Difference) -> Finding:
    message, fix = f"{why} since it was compiled", _REBUILD_OR_FORGET
    if why.cause is Cause.MISSING and len(why.names) == len(info.inputs):
        message = "it no longer exists, or the report is another project's"
        fix = f"{_REBUILD}, or run this in the project's folder"
    elif why.cause is Cause.MISSING:
        fix = f"{_REBUILD}; in another checkout, also fetch the submodules that the build had"
    elif why.cause is not Cause.EDITED:
        message, fix = f"{message}, which may change what it includes", _REBUILD_ALL
    return cannot_judge("stale", message, fix, info.source)
