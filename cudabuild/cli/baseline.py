"""`cudabuild baseline`."""

from cudabuild._util.errors import CudabuildError
from cudabuild.cli import arguments
from cudabuild.console import gating
from cudabuild.inputs import read_inputs
from cudabuild.model.operations import select


def main(argv: list[str]) -> int:
    parser = arguments.parser_for("baseline")
    arguments.add_inputs(parser)
    arguments.add_baseline(parser)
    parser.add_argument(
        "--prune",
        action="store_true",
        help="drop the sources and archs that have left the build; with --arch, retire those archs",
    )
    arguments.add_selection(parser)
    args = arguments.parse(parser, argv)
    if args.prune and args.source:
        raise CudabuildError("--prune needs the whole build", "leave out --source")
    config, selection = arguments.config_of(args), arguments.selection_of(args)
    report = read_inputs(args.inputs, config, bool if args.prune else selection.has_arch)
    if args.prune and selection.archs:
        if built := sorted({row.arch or "" for row in report.rows}.intersection(selection.archs)):
            raise CudabuildError(
                f"--prune with --arch retires an arch, and this build has {built[0]}",
                "leave out --arch to prune the build, or name an arch that was dropped",
            )
        gating.retire(selection.archs, report, config)
        return 0
    arguments.require_archs(report, selection)
    gating.accept(select(report, selection), config, prune=args.prune, selection=selection)
    return 0
