"""Which of a report folder's records still speak for something that was built."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from cudabuild._util import files
from cudabuild._util.context import enclosing_run_id
from cudabuild._util.paths import is_within
from cudabuild.freshness.fingerprint import Cause, Fingerprint, why_stale
from cudabuild.freshness.generated import is_generated
from cudabuild.freshness.link_inputs import object_digests
from cudabuild.freshness.tree import Tree
from cudabuild.report.model import Gap, is_deleted
from cudabuild.report.records import Bundle, Record
from cudabuild.report.storage import ReportFolder


def current_bundles(folder: ReportFolder, root: Path) -> list[Bundle]:
    """Without what single calls left behind for sources or objects that are no more."""
    enclosing_run = enclosing_run_id() or ""
    bundles = [
        b for b in moved_here(folder, root).values() if not b.whole_build or b.run != enclosing_run
    ]
    by_source: dict[str, list[Bundle]] = defaultdict(list)
    for bundle in sorted(bundles, key=lambda b: b.written):
        for source in bundle.sources or [""]:
            by_source[source].append(bundle)
    newest_scripts = {
        p: d for b in sorted(bundles, key=lambda b: b.written) for p, d in b.inputs.items()
    }
    current = []
    for bundle in bundles:
        others = by_source[bundle.sources[0] if bundle.sources else ""]
        # Elsewhere, as in a downloaded artifact, missing files prove nothing.
        is_here = bundle.root == str(root)
        if bundle.whole_build:
            current.append(bundle)
        elif _is_replaced(bundle, [other for other in others if other.written > bundle.written]):
            continue
        elif not is_here:
            current.append(bundle)
        elif not _is_left_over(bundle, others[-1], newest_scripts):
            current.append(_unless_outdated(bundle, others[-1]))
    if lost := folder.lost():
        reason = f"the report folder has lost its record {lost[0]}"
        gap = Gap(reason=reason, fix="copy it whole, or clean, delete it and build again")
        current.append(Bundle(root=str(root), whole_build=True, gaps=[gap]))
    return current


def moved_here(folder: ReportFolder, root: Path) -> dict[Path, Bundle]:
    """Once a moved or copied project is built again, its older records mean the new place."""
    bundles = folder.bundles()
    if all(bundle.root != str(root) for bundle in bundles.values()):
        return bundles

    def came_along(path: Path, old_root: str) -> bool:
        twin = Path(old_root, os.path.relpath(path, root))
        return not os.path.isdir(old_root) or (twin.is_file() and not twin.samefile(path))

    return {
        path: _rebased(b, str(root)) if b.root != str(root) and came_along(path, b.root) else b
        for path, b in bundles.items()
    }


def supersede(folder: ReportFolder, own_path: Path, build: Bundle) -> None:
    """Forget what other builds said about the objects whose place `build` has now taken."""
    root, enclosing_run = Path(build.root), enclosing_run_id()
    sources, rebuilt = set(build.sources), set(map(_place, build.records))

    def stands(record: Record) -> bool:
        source = record.info.source
        if source and source not in sources:
            return not is_deleted(source, root)
        return _place(record) not in rebuilt and os.path.exists(record.output)

    for path in folder.bundle_paths():
        other = files.load_cached(path, Bundle) if path != own_path else None
        if path == own_path or (other and enclosing_run and other.run == enclosing_run):
            continue
        if other and other.sources and sources.isdisjoint(other.sources):
            continue
        kept = list(filter(stands, other.records)) if other else []
        kept_sources = sorted(filter(None, {record.info.source for record in kept}))
        if other and kept and (kept_sources or not other.whole_build):
            gaps = [gap for gap in other.gaps if gap.source not in sources]
            files.save(path, replace(other, records=kept, sources=kept_sources, gaps=gaps))
        else:
            folder.remove(path)


def _place(record: Record) -> tuple[str | None, str | None]:
    """Without the target's package, which CMake's names lack."""
    target = record.info.target
    return record.info.source, target and target.rpartition(".")[2]


def _rebased(bundle: Bundle, root: str) -> Bundle:
    def here(path: str) -> str:
        return root + path.removeprefix(bundle.root) if is_within(path, bundle.root) else path

    note = bundle.note
    return replace(
        bundle,
        root=root,
        output=bundle.output and here(bundle.output),
        copies=list(map(here, bundle.copies)),
        note=note and replace(note, listed_in=note.listed_in and here(note.listed_in)),
        records=[replace(record, output=here(record.output)) for record in bundle.records],
    )


def _is_replaced(bundle: Bundle, later: Sequence[Bundle]) -> bool:
    """By a later call, going by the records alone."""
    later = [b for b in later if not b.whole_build and not _in_one_run(bundle, b)]
    same_output = [other for other in later if other.output == bundle.output]
    if not bundle.displaced:
        # The same compile in a second build tree is no second kernel.
        infos = [record.info for record in bundle.records]
        twins = (b for b in later if b.run and [record.info for record in b.records] == infos)
        return bool(same_output or (bundle.run and bundle.sources and infos and any(twins)))
    if any(other.variant == bundle.variant for other in same_output):
        return True
    return not bundle.copies and any(
        bundle.variant not in other.family or _is_older_source(bundle, other)
        for other in same_output[-1:]
    )


def _is_left_over(bundle: Bundle, newest: Bundle, newest_scripts: dict[str, str]) -> bool:
    root = Path(bundle.root)
    gone = [source for source in bundle.sources if is_deleted(source, root)]
    # A later CI job can have the same path, and none of what the build generated.
    if gone and not bundle.transient and not (bundle.run and is_generated(gone[0], root)):
        return True
    if bundle.displaced:
        held = object_digests(bundle.copies)
        return bool(bundle.copies) and not any(r.output_digest in held for r in bundle.records)
    output = Path(bundle.output or "")
    if output.exists():
        return False
    if not bundle.run and _was_edited(bundle.inputs, newest_scripts):
        return True  # cleaned away, and not built again from the Makefile as it is now
    if bundle is newest or _in_one_run(bundle, newest):
        return False
    # Without an object it may still be a failed compile, or another variant of the source.
    flags = [[record.info.flags for record in side.records] for side in (bundle, newest)]
    replaced = newest.whole_build or flags[0] == flags[1] or _is_older_source(bundle, newest)
    return bool(bundle.records and replaced) or not output.parent.exists()


def _unless_outdated(bundle: Bundle, newest: Bundle) -> Bundle:
    name = os.path.basename([*bundle.copies, bundle.output or ""][0])
    objects = {r.output: r.output_digest for r in bundle.records if r.output.endswith(".o")}
    then = Fingerprint(inputs=objects if bundle.sources and not bundle.displaced else {})
    if _was_edited(then.inputs, Tree().now(then).inputs):
        reason = f"its object {name} was rebuilt without cudabuild"
    elif bundle.sources and _is_older_source(bundle, newest):
        reason = f"its other object, {name}, was built from an older version"
    else:
        return bundle
    fix = "delete that object, and if the build needs it, build it through cudabuild"
    return replace(bundle, records=[], gaps=[Gap(reason=reason, fix=fix, source=bundle.sources[0])])


def _in_one_run(first: Bundle, second: Bundle) -> bool:
    return bool(first.run) and first.run == second.run


def _is_older_source(bundle: Bundle, newest: Bundle) -> bool:
    then, now = (
        {path: digest for record in side.records for path, digest in record.info.inputs.items()}
        for side in (bundle, newest)
    )
    return _was_edited(then, now)


def _was_edited(then: dict[str, str], now: dict[str, str]) -> bool:
    differences = why_stale(Fingerprint(inputs=then), Fingerprint(inputs=now))
    return any(difference.cause is Cause.EDITED for difference in differences)
