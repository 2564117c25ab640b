"""Keep the record of an object that a build uses and then overwrites with another variant."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from cudabuild._util import files
from cudabuild._util.context import enclosing_run_id
from cudabuild.freshness.link_inputs import object_digests
from cudabuild.freshness.project import ProjectTree
from cudabuild.report.records import Bundle
from cudabuild.report.storage import ReportFolder
from cudabuild.settings.config import Config

_NEVER_HOLD_A_COPY = ("site-packages", "dist-packages", "node_modules", "__pycache__")


def make_room(
    owner: tuple[str, str], variant: str, cwd: str, config: Config
) -> dict[str, str | None]:
    """Before a source is compiled to an output. Returns the variants that are then in use.

    Other flags usually mean a change of mind. They mean a second object if one run uses both, or
    if the first object has been copied or archived.
    """
    folder, run = ReportFolder(config.report_dir), enclosing_run_id()
    earlier = files.load_cached(folder.bundle_path(owner, whole_build=False), Bundle)
    if not earlier:
        return {variant: run}
    family = earlier.family
    if variant not in family:
        family = {known: its_run for known, its_run in family.items() if run and its_run == run}
    # One run can also rewrite the source or a header between two compiles.
    infos = [record.info for record in earlier.records]
    rewritten = run and earlier.run == run and any(map(ProjectTree(config).since_compile, infos))
    if infos and (earlier.variant != variant or rewritten):
        copies = sorted(set(_copies(earlier, cwd)))
        if copies or earlier.variant in family:
            key = (*owner, earlier.variant, infos[0].inputs if rewritten else None)
            folder.save(key, replace(earlier, displaced=True, copies=copies))
    return family | {variant: run}


def _copies(bundle: Bundle, cwd: str) -> Iterator[str]:
    digests, output = {record.output_digest for record in bundle.records}, bundle.output or ""
    endings = (os.path.splitext(output)[1] or os.path.basename(output), ".a")
    since = bundle.written - 1  # file times are coarser than the clock
    for path in _files_under(cwd, os.path.dirname(output)):
        is_candidate = path.endswith(endings) and path != output and os.path.isfile(path)
        if (
            is_candidate
            and os.stat(path).st_ctime >= since
            and digests.intersection(object_digests([path]))
        ):
            yield path


def _files_under(*tops: str) -> Iterator[str]:
    for top in set(tops):
        for folder, subfolders, names in os.walk(top):
            subfolders[:] = [f for f in subfolders if f[0] != "." and f not in _NEVER_HOLD_A_COPY]
            yield from (os.path.join(folder, name) for name in names)
