"""The figures that follow from the measured ones and the settings."""

from msgspec.structs import replace

from cudabuild.measure.occupancy import with_occupancy
from cudabuild.report.model import Report
from cudabuild.report.size import size_of
from cudabuild.settings.model import Settings


def with_derived(report: Report, settings: Settings) -> Report:
    return replace(with_occupancy(report, settings), size=size_of(report))
