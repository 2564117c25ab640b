"""CSV: a row for each kernel, each of its callees, and each stand-alone function."""

import csv
import io

from cudabuild.report.model import Kernel, Report
from cudabuild.report.reports import worst_first

_PLACE = ("source", "target", "arch", "virtual_arch")
_FIGURES = (
    *("registers", "spill_store_bytes", "spill_load_bytes", "stack_bytes", "shared_bytes"),
    *("constant_bytes", "barriers", "occupancy", "block_size", "max_block_size"),
)
# New columns go last, so that a reader by position keeps working.
_LAST = ("mangled", "shared_spill_bytes", "code_bytes")


def report(report: Report) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(("name", "kind", "caller", *_PLACE, *_FIGURES, *_LAST))
    for row in worst_first(report.rows):
        own = (row, "kernel" if isinstance(row, Kernel) else "function", "")
        for part, kind, caller in (own, *((callee, "callee", row.name) for callee in row.callees)):
            place = (getattr(row, name) for name in _PLACE)
            figures = (getattr(part, name, None) for name in (*_FIGURES, *_LAST))
            writer.writerow(map(_inert, (part.name, kind, caller, *place, *figures)))
    return buffer.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    starts_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if starts_formula else value
