"""`cudabuild explain`."""

from pathlib import Path

from cudabuild._util.documents import as_json
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import shown
from cudabuild.cli import arguments
from cudabuild.console import messages
from cudabuild.engine.reporting import NOTHING_BUILT
from cudabuild.engine.single_file import measure_file
from cudabuild.freshness.standing import current_bundles
from cudabuild.measure.assemble import assemble
from cudabuild.report.records import Bundle
from cudabuild.report.reports import select
from cudabuild.report.storage import ReportFolder
from cudabuild.settings.config import Config
from cudabuild.tools.explain import answer
from cudabuild.tools.explain.explanation import choose_row, explain


def main(argv: list[str]) -> int:
    parser = arguments.parser_for("explain")
    parser.add_argument("kernel", metavar="KERNEL", help="a name, part of one, or a pattern with *")
    parser.add_argument("input", nargs="?", metavar="INPUT", help="a report folder or a .cu file")
    arguments.add_selection(parser)
    arguments.add_output(parser, "text", "json")
    args = arguments.parse(parser, argv)
    config = arguments.config_of(args)
    bundles = _bundles(Path(args.input) if args.input else config.report_dir, config)
    row = choose_row(args.kernel, select(assemble(bundles), arguments.selection_of(args)).rows)
    records = [
        r
        for b in bundles
        for r in b.records
        if (r.info.source, r.info.target) == (row.source, row.target)
    ]
    record = next((r for r in records if row.arch in r.info.archs), records[0])
    result = explain(row, record, config, messages.say)
    rendered = as_json(answer.as_data(result)) if args.format == "json" else answer.as_text(result)
    messages.emit(rendered, args.output)
    return 0


def _bundles(path: Path, config: Config) -> list[Bundle]:
    if path.suffix == ".cu":
        records = measure_file(path, config)[1].records
        return [Bundle(root=config.root_folder, whole_build=True, records=records)]
    folder = ReportFolder(path.parent if path.is_file() else path)
    if not folder.has_records():
        raise CudabuildError(
            f"{shown(folder.path)} holds no record of how the kernels were compiled", NOTHING_BUILT
        )
    return current_bundles(folder, config.root)
