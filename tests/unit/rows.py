"""Reports made by hand, for the pure parts of the gate."""

import msgspec

from cudabuild.freshness.header_search import HeaderFinder
from cudabuild.gate import check, evidence, update
from cudabuild.measure.occupancy import with_occupancy
from cudabuild.report.model import Callee, Kernel, Report
from cudabuild.settings.model import Settings


def row(name="k()", stores=0, loads=None, callees=(), **fields):
    defaults = {"source": "a.cu", "arch": "sm_80", "toolkit": "13.0", "registers": 32}
    defaults |= {"stack_bytes": 0, "shared_bytes": 0, "launch_bounds": 0}
    return Kernel(
        name=name,
        mangled=name,
        spill_store_bytes=stores,
        spill_load_bytes=stores if loads is None else loads,
        callees=[
            Callee(name=n, mangled=n, spill_store_bytes=s, spill_load_bytes=s) for n, s in callees
        ],
        **defaults | fields,
    )


def report(*kernels, **fields):
    return with_occupancy(Report(complete=True, kernels=list(kernels), **fields), None)


def tree(deleted=()):
    return evidence.Tree(lambda path: None, lambda source: source in deleted, "", HeaderFinder())


def baseline_of(*kernels, old=None, prune=False):
    return update.updated(old, report(*kernels), tree(), prune=prune)


def judge(before, after, toml=None, deleted=(), **options):
    settings = msgspec.convert(toml or {}, Settings)
    baseline = baseline_of(*before) if before else None
    return check.check(report(*after), baseline, settings, tree(deleted), check.Options(**options))


def kinds(verdict):
    return verdict.exit_status, sorted({finding.kind for finding in verdict.findings})
