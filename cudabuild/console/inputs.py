"""Read what a command is given: report folders, reports, logs and .cu files."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from cudabuild._util import files
from cudabuild._util.errors import CudabuildError
from cudabuild.console import messages
from cudabuild.engine.reporting import read_folder
from cudabuild.flags import policy
from cudabuild.flags.command import parse_command
from cudabuild.measure.logs import read_log
from cudabuild.measure.occupancy import with_occupancy
from cudabuild.report.model import Report
from cudabuild.report.reports import merge
from cudabuild.report.storage import load_report
from cudabuild.settings.config import Config


def read_inputs(names: Sequence[str], config: Config, backend: str = "nvcc") -> Report:
    """With no names, the project's report folder."""
    reports = [_read(name, config, backend) for name in names] or [
        read_folder(config.report_dir, config)
    ]
    return with_occupancy(merge(reports), config.settings.block_size)


def _read(name: str, config: Config, backend: str) -> Report:
    path = Path(name)
    if name == "-":
        return read_log(sys.stdin.buffer, "standard input")
    if path.is_dir():
        return read_folder(path, config)
    if not path.exists():
        raise CudabuildError(
            f"{name} does not exist",
            "give a report folder, a report.json, a build log or a .cu file",
        )
    if path.suffix.lower() == ".json":
        return load_report(path)
    if path.suffix == ".cu":
        return _with_nvrtc(path, config) if backend == "nvrtc" else _with_nvcc(path, config)
    with path.open("rb") as stream:
        return read_log(stream, path.name)


def _with_nvcc(path: Path, config: Config) -> Report:
    from cudabuild.engine.single_file import measure_file

    report, outcome = measure_file(path, config)
    outcome.stdout, outcome.stderr = "", outcome.stdout + outcome.stderr
    messages.relay(outcome)
    return report


def _with_nvrtc(path: Path, config: Config) -> Report:
    from cudabuild.engine.strings import measure_with_nvrtc
    from cudabuild.flags.additions import nvcc_settings_args
    from cudabuild.settings.config import args_from

    source = os.path.relpath(path.resolve(), config.root)
    beside = args_from("the file's folder", f"-I{path.resolve().parent}")
    command = parse_command(
        [*nvcc_settings_args(replace(config, cxx_args=[]), os.getcwd()), *beside], environ={}
    )
    messages.warn(policy.enforce(command, config, source))
    digest = files.file_digest(path) or ""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    report, _ = measure_with_nvrtc(text, source, command, None, config)
    return replace(report, objects=[replace(o, inputs={source: digest}) for o in report.objects])
