"""How one run of the gate was asked to judge."""

from msgspec import Struct

from cudabuild.gate.verdict import Severity
from cudabuild.model.operations import Selection


class Options(Struct, frozen=True, kw_only=True):
    selection: Selection = Selection()
    limits_only: bool = False
    trust_log: bool = False
    strict: bool = False
    is_whole: bool = False  # the build was measured just now, so what it lacks has left the project
    is_lenient: bool = False  # it may be a stranger's install, with another toolkit or GPU

    @property
    def unless_strict(self) -> Severity:
        """Of a finding that only says that the baseline is behind."""
        return "failure" if self.strict else "note"
