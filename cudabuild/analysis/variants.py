"""Names for the compiles that share a source and a target."""

import os
from collections import defaultdict
from collections.abc import Sequence

from cudabuild.model.records import Record
from cudabuild.model.report import PREBUILT


def variant_names(records: Sequence[Record]) -> list[str | None]:
    """For each record: its output's name if that tells it apart, else the flags that do."""
    siblings = defaultdict(list)
    for record in records:
        source = record.info.source or ""
        # Code that was read from a finished file has no name of its own there.
        is_named = source and (record.member or not source.startswith(PREBUILT))
        for arch in record.info.archs if is_named and not record.info.jit_compiler else ():
            siblings[record.info.source, record.info.target, arch].append(record)
    named: dict[int, str] = {}
    for group in (group for group in siblings.values() if len(group) > 1):
        outputs = [record.member or record.output for record in group]
        shared = set.intersection(*(set(record.info.flags) for record in group))
        choices = (
            [os.path.basename(output) for output in outputs],
            ["/".join(output.split("/")[-2:]) for output in outputs],
            [" ".join(f for f in record.info.flags if f not in shared) or "-" for record in group],
        )
        labels = next((each for each in choices if len(set(each)) == len(group)), choices[-1])
        named |= dict(zip(map(id, group), labels, strict=True))
    return [named.get(id(record)) for record in records]
