"""What `cudabuild run` can tell about the files that its command did not compile."""

import os
from collections.abc import Sequence

from cudabuild._util.paths import some_of
from cudabuild.freshness.fingerprint import Fingerprint, why_stale
from cudabuild.report.model import Gap
from cudabuild.report.records import Bundle
from cudabuild.settings.config import Config


def built_otherwise(kept: Sequence[Bundle], asked: str, toolkit: str) -> list[Gap]:
    """The build tool knows nothing of our variables, so it takes such objects for current."""
    sources = set()
    for bundle in kept:
        # A single call may have had an nvcc of its own.
        versions = [record.info.toolkit or "" for record in bundle.records if bundle.run]
        then = Fingerprint(toolkit=[*versions, toolkit][0], flags=[bundle.asked or ""])
        if why_stale(then, Fingerprint(toolkit=toolkit, flags=[asked])):
            sources.update(bundle.sources)
    if not sources:
        return []
    reason = (
        f"the build kept {some_of(sorted(sources))} as compiled with other flags, policy or toolkit"
    )
    return [Gap(reason=reason, fix="clean the build, delete the report folder, and run it again")]


def unseen_neighbours(bundles: Sequence[Bundle], config: Config) -> list[str]:
    """A warning on .cu files that lie beside recorded ones, and that no recorded compile read."""
    infos = [record.info for bundle in bundles for record in bundle.records]
    read = {name for info in infos for name in info.inputs}
    folders = {
        os.path.dirname(info.source) for info in infos if info.source in read and info.source
    }
    beside = {
        os.path.join(folder, path.name)
        for folder in folders
        for path in (config.root / folder).glob("*.cu")
    }
    if not (unseen := beside - read):
        return []
    return [
        f"no compile of {some_of(sorted(unseen))} was seen, so the gate does not cover it\n"
        "  fix: if the build compiles it, clean once, and let it find nvcc on PATH"
    ]
