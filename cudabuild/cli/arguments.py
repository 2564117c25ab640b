"""The arguments that several commands share."""

import argparse
import os
from pathlib import Path

from cudabuild.cli.main import COMMANDS
from cudabuild.frontend import console
from cudabuild.resources.reports import Selection
from cudabuild.settings.config import Config
from cudabuild.settings.loading import load_config
from cudabuild.toolchain.archs import sm_names

INPUT_HELP = "a report folder, a report.json, a build log (- for standard input) or a .cu file"


def parser_for(command: str) -> argparse.ArgumentParser:
    # An abbreviation that works today could become ambiguous with tomorrow's option.
    return argparse.ArgumentParser(
        prog=f"cudabuild {command}", description=COMMANDS[command], allow_abbrev=False
    )


def add_inputs(parser: argparse.ArgumentParser) -> None:
    text = f"{INPUT_HELP}; several are merged (default: the project's report folder)"
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help=text)


def add_output(parser: argparse.ArgumentParser, *formats: str) -> None:
    parser.add_argument("--format", choices=formats, default=formats[0])
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="write here")


def add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arch", action="append", default=[], help="only these archs; may repeat")
    parser.add_argument(
        "--source",
        action="append",
        default=[],
        metavar="GLOB",
        help="only these sources; may repeat",
    )


def add_baseline(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("--baseline", metavar="FILE", help="default: the baseline setting")


def selection_of(args: argparse.Namespace) -> Selection:
    return Selection(sm_names(args.arch, "--arch"), [os.path.normpath(g) for g in args.source])


def config_of(args: argparse.Namespace) -> Config:
    """A path typed on the command line starts at the working folder, as it does for any command."""
    named = getattr(args, "baseline", None)
    options = [("baseline", os.path.abspath(named), "--baseline")] if named else []
    inputs = getattr(args, "inputs", None) or [getattr(args, "input", None) or ""]
    if getattr(args, "arch", None) and any(name.endswith(".cu") for name in inputs):
        options.append(("archs", ",".join(args.arch), "--arch"))
    config = load_config(options)
    console.warn(config.warnings)
    return config
