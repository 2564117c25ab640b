"""`cudabuild measure`."""

from cudabuild.cli import arguments
from cudabuild.engine.project_measure import measure_project


def main(argv: list[str]) -> int:
    parser = arguments.parser_for("measure")
    parser.add_argument("-v", "--verbose", action="store_true", help="say why and how")
    args = arguments.parse(parser, argv)
    config = arguments.config_of(args)
    env = {"CUDABUILD_VERBOSE": "1"} if args.verbose else {}
    return measure_project(config, env)
