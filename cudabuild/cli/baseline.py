"""`cudabuild baseline`."""

from cudabuild.cli import arguments
from cudabuild.console import gating
from cudabuild.console.inputs import read_inputs


def main(argv: list[str]) -> int:
    parser = arguments.parser_for("baseline")
    arguments.add_inputs(parser)
    arguments.add_baseline(parser)
    parser.add_argument(
        "--prune", action="store_true", help="drop sources that have left the build"
    )
    args = arguments.parse(parser, argv)
    config = arguments.config_of(args)
    gating.accept(read_inputs(args.inputs, config), config, prune=args.prune)
    return 0
