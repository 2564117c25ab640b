"""nvcc for builds that we don't own: `cudabuild nvcc`, and the stand-in of `cudabuild run`."""

import contextlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from cudabuild._util import files, process
from cudabuild._util.errors import CudabuildError
from cudabuild.compilers import caches
from cudabuild.compilers.naming import Naming
from cudabuild.compilers.nvcc import run_nvcc
from cudabuild.compilers.recording import output_of
from cudabuild.compilers.step import Step
from cudabuild.console import messages
from cudabuild.flags import additions
from cudabuild.flags.command import Command, parse_command, parse_flags
from cudabuild.freshness import scripts
from cudabuild.report.model import Gap
from cudabuild.report.records import Bundle, Record
from cudabuild.report.reports import incomplete
from cudabuild.report.storage import REPORT_JSON, RUN_ID_VARIABLE, ReportFolder
from cudabuild.settings.config import Config, args_from
from cudabuild.settings.loading import load_config, load_report_place
from cudabuild.toolchain.variables import WRAPPED_VARIABLE, hidden_inputs

COMMAND_LINE = "the command line"
# `cudabuild run` hands its own `asked_of_nvcc` down, since the build may set more variables.
ASKED_VARIABLE = "_CUDABUILD_ASKED"

_QUERIES = (
    "-V",
    "-h",
    "-code-ls",
    "-arch-ls",
    "-dryrun",
    "-E",
    "-M",
    "-MM",
    "-clean",
    "-fdevice-syntax-only",
)
# The test programs of CMake, Meson and autoconf.
_PROBE = re.compile(
    r"/CMakeFiles/(?:[\d.]+[^/]*/CompilerId|CMakeTmp|CMakeScratch)|/meson-private\b|/conftest\.cu$"
)
_NOT_FINISHED = "the compile failed, was killed or is still running"
_REFUSED = "the compile was refused"


def main(argv: list[str]) -> int:
    """The stand-in's entry: the real nvcc, then its arguments."""
    messages.unwind_on_termination()
    return messages.guarded(lambda: _stand_in(argv[0], argv[1:]))


def _stand_in(nvcc: str, words: Sequence[str]) -> int:
    with failing_the_compile(words):
        config = load_config()
    return wrap(nvcc, words, config)


def wrap(nvcc: str, words: Sequence[str], config: Config) -> int:
    cwd = os.getcwd()
    args = args_from(COMMAND_LINE, *words)
    with failing_the_compile(words):
        command = parse_command(args, cwd)
        if os.environ.get(WRAPPED_VARIABLE) or _is_query(command, cwd):
            process.become([nvcc, *words])
        if _sources(command):
            args += additions.nvcc_settings_args(config)
        host = os.environ.get("CUDAHOSTCXX")
        if host and not parse_command(args, cwd).named_host_compiler:
            args += args_from("CUDAHOSTCXX", "-ccbin", host)
        step = Step(compiler=nvcc, args=args, cwd=cwd, launcher=caches.configured_launcher(config))
    call = _Call(command, config, cwd)
    call.pending(_NOT_FINISHED)
    try:
        outcome = run_nvcc(step, config)
    except CudabuildError:
        call.pending(_REFUSED)
        raise
    status = messages.relay(outcome)
    if not status:
        call.record(outcome.records)
    return status


@contextlib.contextmanager
def failing_the_compile(words: Sequence[str]) -> Iterator[None]:
    """An error before the compile begins must not leave the source's last record standing."""
    try:
        yield
    except CudabuildError:
        written, cwd = parse_flags(args_from(COMMAND_LINE, *words)), os.getcwd()
        command = Command(written, written, [], [])  # its options files may be what is wrong
        if _sources(command) and not _is_query(command, cwd):
            with contextlib.suppress(CudabuildError, OSError):  # the first error matters more
                _Call(command, load_report_place(), cwd).pending(_REFUSED)
        raise


def asked_of_nvcc(config: Config) -> str:
    added = [arg.text for arg in additions.nvcc_settings_args(config)]
    return files.digest(added, config.settings.policy(), hidden_inputs())


def _sources(command: Command) -> list[str]:
    named = (s for s in command.inputs if s.endswith((".cu", ".ptx")) or command.last("-x") == "cu")
    return [source for source in named if not source.endswith((".o", ".a", ".so"))]


def _is_query(command: Command, cwd: str) -> bool:
    paths = [os.path.join(cwd, name) for name in command.inputs]
    probes = any(_PROBE.search(path) for path in (cwd, *paths))
    return bool(command.find(*_QUERIES)) or probes or set(command.inputs) <= {"-", os.devnull}


class _Call:
    """One file in the report folder for each source and output, so parallel calls never meet."""

    def __init__(self, command: Command, config: Config, cwd: str) -> None:
        self._config, self._folder = config, ReportFolder(config.report_dir)
        self._makefiles = scripts.calling_makefiles(Path(cwd), config)
        naming = Naming(config.root, Step(compiler="", args=[], cwd=cwd))
        self._outputs = {naming.source(s): output_of(command, s, cwd) for s in _sources(command)}

    def pending(self, reason: str) -> None:
        for source, output in self._outputs.items():
            fix = f"compile it to {os.path.basename(output)} again, or delete the report folder"
            self._save(source, output, [], [Gap(reason=reason, fix=fix, source=source)])
        self._outdate_report()

    def record(self, records: list[Record]) -> None:
        for record in records:
            if (
                record.kind == "compile"
                or any(f.linked or f.kernels for f in record.figures)
                or record.gaps
            ):
                self._save(record.info.source, record.output, [record], [])
        recorded = {(record.info.source, record.output) for record in records}
        for owner in set(self._outputs.items()) - recorded:
            self._folder.remove(self._folder.bundle_path(owner, whole_build=False))
        if records:
            self._outdate_report()

    def _save(
        self, source: str | None, output: str, records: list[Record], gaps: list[Gap]
    ) -> None:
        bundle = Bundle(
            root=self._config.root_folder,
            whole_build=False,
            written=time.time(),
            output=output,
            run=os.environ.get(RUN_ID_VARIABLE),
            asked=os.environ.get(ASKED_VARIABLE) or asked_of_nvcc(self._config),
            sources=[source] if source else [],
            gaps=gaps,
            recipe=self._config.recipe() if source else None,
            inputs=self._makefiles if source else {},
            requires_driver=self._config.settings.requires_driver,
            records=records,
        )
        self._folder.save((source, output), bundle)

    def _outdate_report(self) -> None:
        if (self._folder.path / REPORT_JSON).exists() and not os.environ.get(RUN_ID_VARIABLE):
            fix = "give the report folder instead, which holds the newer records"
            self._folder.write_report(
                incomplete("a compile has run since this report was written", fix)
            )
