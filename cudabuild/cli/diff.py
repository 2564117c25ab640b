"""`cudabuild diff`."""

from collections.abc import Callable

from cudabuild._util.documents import as_json
from cudabuild._util.errors import CudabuildError
from cudabuild.cli import arguments
from cudabuild.console import gating, messages
from cudabuild.console.inputs import read_inputs
from cudabuild.gate.diff import Diff, diff
from cudabuild.render import ci, markdown, text
from cudabuild.report.model import Report
from cudabuild.report.reports import select


def main(argv: list[str]) -> int:
    parser = arguments.parser_for("diff")
    parser.add_argument("old", metavar="OLD", help=arguments.INPUT_HELP)
    parser.add_argument("new", metavar="NEW")
    arguments.add_selection(parser)
    arguments.add_output(parser, "text", "json", "markdown", "junit")
    args = arguments.parse(parser, argv)
    config = arguments.config_of(args)

    def measured(name: str) -> Report:
        report = select(read_inputs([name], config), arguments.selection_of(args))
        if not report.rows:
            why = "".join(f": {gap}" for gap in report.unmeasured[:1])
            raise CudabuildError(f"{name} has no kernels to compare{why}", "give a measured build")
        return report

    result = diff(measured(args.old), measured(args.new))
    formats: dict[str, Callable[[Diff], str]] = {
        "text": text.diff,
        "json": as_json,
        "markdown": markdown.diff,
        "junit": ci.diff_junit,
    }
    messages.emit(formats[args.format](result), args.output)
    gating.add_to_step_summary(markdown.diff(result))
    return 0
