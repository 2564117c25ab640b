"""`cudabuild check`."""

from cudabuild.cli import arguments
from cudabuild.errors import CudabuildError
from cudabuild.frontend import gating
from cudabuild.frontend.inputs import read_inputs
from cudabuild.gate.check import Options
from cudabuild.gate.verdict import Verdict, cannot_judge


def main(argv: list[str]) -> int:
    parser = arguments.parser_for("check")
    arguments.add_inputs(parser)
    against = parser.add_mutually_exclusive_group()
    arguments.add_baseline(against)
    against.add_argument("--no-baseline", action="store_true", help="check only the limits")
    arguments.add_selection(parser)
    parser.add_argument("--trust-log", action="store_true", help="let a log pass the gate")
    parser.add_argument(
        "--strict", action="store_true", help="fail on improvements not yet locked in"
    )
    arguments.add_output(parser, "text", "json", "markdown", "junit")
    args = parser.parse_intermixed_args(argv)
    config = arguments.config_of(args)
    options = Options(
        selection=arguments.selection_of(args),
        limits_only=args.no_baseline,
        trust_log=args.trust_log,
        strict=args.strict,
    )
    try:
        verdict = gating.judge(read_inputs(args.inputs, config), config, options)
    except CudabuildError as error:
        # CI must get a result in its format even so, and never an older run's file.
        if args.format != "text" or args.output:
            refusal = Verdict([cannot_judge("bad-input", error.cause, error.fix)], 0)
            gating.show_verdict(refusal, config, args.inputs, args.format, args.output)
        raise CudabuildError(error.cause, error.fix) from error
    gating.show_verdict(verdict, config, args.inputs, args.format, args.output)
    return verdict.exit_status
