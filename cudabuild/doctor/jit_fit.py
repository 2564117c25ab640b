"""Whether the kernels that Python compiles can launch on a GPU."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from cudabuild._util.paths import some_of
from cudabuild.analysis.occupancy import lacking_for_launch
from cudabuild.doctor.checks import Check
from cudabuild.model.report import Kernel, Report
from cudabuild.toolchain.archs import arch_order

_TOPIC = "compiled at run time"
_SMALLER = "use a smaller block or fewer stages on this GPU"


def jit_checks(report: Report, asked: Sequence[int]) -> Iterator[Check]:
    """They are compiled for the GPU that they meet, so only rows of its own arch are proof."""
    variants = defaultdict(list)
    for row in report.kernels:
        if row.jit and row.jit.tuning != "rejected":
            variants[row.source, row.name, row.jit.tuned_for or row.variant].append(row)
    for gpu in asked if variants else ():
        verdicts = defaultdict(set)
        for rows in variants.values():
            verdicts[_verdict(rows, gpu)].add(rows[0].name)
        doubts = [verdict for verdict in verdicts if verdict.status != "ok"]
        for verdict in doubts or verdicts:
            names = some_of(sorted(verdicts[verdict]))
            yield Check(_TOPIC, verdict.status, f"{names}: {verdict.message}", verdict.fix)


def _verdict(rows: Sequence[Kernel], gpu: int) -> Check:
    own = [row for row in rows if arch_order(row.arch)[0] == gpu]
    lacks = [lacking_for_launch(row, gpu) for row in own or rows]
    if own and all(lacks):
        return Check(_TOPIC, "problem", f"cannot launch: {lacks[0]}", _SMALLER)
    if own:
        return Check(_TOPIC, "ok", f"can launch on sm_{gpu}")
    hint = f"; as compiled for {rows[0].arch}, {lacks[0]}" if all(lacks) else ""
    fix = f"save the kernels with `cudabuild run --save-kernels`, and measure them for {gpu}"
    return Check(_TOPIC, "unknown", f"not compiled for sm_{gpu}{hint}", fix)
