"""Whether a report may be believed: finished, current, optimised and whole."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from cudabuild.freshness.header_search import HeaderFinder
from cudabuild.gate.baseline import NO_SOURCE, Baseline
from cudabuild.gate.verdict import Finding, cannot_judge
from cudabuild.report.model import UNKNOWN, Function, ObjectInfo, Report, is_deleted, release_name
from cudabuild.report.reports import Selection
from cudabuild.settings.config import Config

_REBUILD = "build again"
_REBUILD_ALL = (
    "build again; under `cudabuild run` or `cudabuild nvcc`, "
    "first clean and delete the report folder"
)
_REBUILD_OR_FORGET = (
    "build again; if that build is no longer in use, delete the report folder first"
)
_NAMED_FILES = 3


class Tree(NamedTuple):
    """The project as it is now."""

    digest: Callable[[str], str | None]  # None for a file that does not exist
    is_deleted: Callable[[str], bool]
    recipe: str
    headers: HeaderFinder


class Evidence(NamedTuple):
    rows: list[Function]  # those that can be judged
    doubts: list[Finding]


def tree_of(config: Config) -> Tree:
    root = config.root
    return Tree(
        cache(config.input_digest),
        cache(lambda source: source != NO_SOURCE and is_deleted(source, root)),
        config.recipe(),
        HeaderFinder(root),
    )


def weigh(report: Report, tree: Tree) -> Evidence:
    doubts = [cannot_judge("unmeasured", g.reason, g.fix, g.source) for g in report.unmeasured]
    if not report.complete and not doubts:
        doubts.append(cannot_judge("unmeasured", "the report is not complete", _REBUILD))
    scripts = _changed(report.inputs, tree)
    if report.recipe not in (None, tree.recipe):
        scripts.append("the build settings or source lists in pyproject.toml")
    if scripts:
        doubts.append(
            cannot_judge("stale", f"{some_of(scripts)} changed since the build", _REBUILD_ALL)
        )
    stale = set()
    for info in report.objects:
        if changed := _changed(info.inputs, tree):
            stale.add((info.source, info.target))
            message, fix = f"{some_of(changed)} changed since it was compiled", _REBUILD_OR_FORGET
            if not any(map(tree.digest, info.inputs)):
                message = "it no longer exists, or the report is another project's"
                fix = f"{_REBUILD}, or run this in the project's folder"
            doubts.append(cannot_judge("stale", message, fix, info.source))
        elif change := _other_headers(info, tree):
            stale.add((info.source, info.target))
            message = f"{change} since it was compiled, which may change what it includes"
            doubts.append(cannot_judge("stale", message, _REBUILD_ALL, info.source))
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
    return Evidence(rows, doubts)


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
    built = (
        {arch for archs in measured(report).values() for arch in archs} if selection.archs else ()
    )
    for arch in (arch for arch in selection.archs if arch not in built):
        yield cannot_judge(
            "arch-missing", f"{arch} was not built", "build it, or drop it from --arch"
        )


def uncovered(
    report: Report, baseline: Baseline, tree: Tree, selection: Selection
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


def _changed(inputs: dict[str, str], tree: Tree) -> list[str]:
    return [path for path, digest in inputs.items() if tree.digest(path) != digest]


def _other_headers(info: ObjectInfo, tree: Tree) -> str | None:
    if not (search := info.header_search):
        return None
    if gone := tree.headers.vanished(search):
        return f"{some_of(gone)} was removed"
    # A build may stage copies of its headers once it has compiled.
    read = {(os.path.basename(path), digest) for path, digest in info.inputs.items()}
    new = [
        path
        for path in tree.headers.newcomers(search, info.inputs, info.source)
        if search.tests_for(path) or (os.path.basename(path), tree.digest(path)) not in read
    ]
    return f"{some_of(new)} appeared" if new else None


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED_FILES} more" if len(names) > _NAMED_FILES else ""
    return ", ".join(names[:_NAMED_FILES]) + more
