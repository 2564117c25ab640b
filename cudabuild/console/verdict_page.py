"""The page, with the verdict that belongs to its report."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from cudabuild._util import files
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import is_within
from cudabuild.console import gating, messages
from cudabuild.gate.verdict import Options, Verdict, cannot_judge
from cudabuild.model.operations import Selection, select
from cudabuild.model.report import Report
from cudabuild.model.report_folder import ReportFolder
from cudabuild.model.timing import times_in
from cudabuild.render import markdown
from cudabuild.settings.config import Config


class _Remembered(Struct, frozen=True):
    """Judging against a ref needs a build, so a later `report` cannot simply do it again."""

    basis: str
    verdict: Verdict


def of_report(
    whole: Report, config: Config, selection: Selection, inputs: Sequence[str] = ()
) -> str:
    """With the gate's view, which decides nothing here."""
    has_baseline = config.baseline.exists() or config.is_override("baseline")
    try:
        verdict = gating.judge(
            whole, config, Options(selection=selection, limits_only=not has_baseline)
        )
    except CudabuildError as error:
        messages.warn([str(error)])
        verdict = Verdict([cannot_judge("bad-input", error.cause, error.fix)], 0)
    report = select(whole, selection)
    last = (
        None if config.is_override("baseline") else files.load_cached(_memory(config), _Remembered)
    )
    is_stale = any(finding.kind == "stale" for finding in verdict.findings)
    if last and not is_stale and last.basis == _basis(report, config):
        verdict = last.verdict
    elif verdict.is_limits_only and not verdict.exit_status:
        return _page(report, None, config, inputs, selection)
    return _page(report, replace(verdict, report=report), config, inputs, selection)


def of_verdict(
    verdict: Verdict, config: Config, inputs: Sequence[str], selection: Selection
) -> str:
    report = verdict.report or Report(complete=False, kernels=[])
    return _page(report, verdict, config, inputs, selection)


def remember(verdict: Verdict, config: Config, selection: Selection, *, had_page: bool) -> None:
    """After a check of the project's own report folder, whose page must not say otherwise."""
    folder = ReportFolder(config.report_dir)
    if verdict.report and (verdict.against or verdict.is_limits_only) and folder.has_records():
        made = _Remembered(_basis(verdict.report, config), replace(verdict, report=None))
        files.save(_memory(config), made)
    else:
        _memory(config).unlink(missing_ok=True)
    if had_page or (verdict.against and config.settings.report):
        if verdict.report and not folder.has_own("report.md"):  # --against has measured anew
            folder.write("report.md", markdown.report(verdict.report))
        folder.write("report.html", of_verdict(verdict, config, (), selection))


def _memory(config: Config) -> Path:
    return ReportFolder(config.report_dir).records / "verdict"


def _basis(report: Report, config: Config) -> str:
    gate = [config.settings.limits, config.settings.fail_on, config.settings.gpus]
    return files.digest(report, gate, config.declared, files.file_digest(config.baseline))


def _page(
    report: Report,
    verdict: Verdict | None,
    config: Config,
    inputs: Sequence[str],
    selection: Selection,
) -> str:
    from cudabuild.render.html import page

    def portable(words: Sequence[str]) -> list[str]:
        """Others read the page, on machines with other folders."""
        return [
            (
                os.path.relpath(word, config.root)
                if is_within(word, config.root)
                else Path(word).name
            )
            if os.path.isabs(word)
            else word
            for word in words
        ]

    accept, explained = gating.commands_for(config, inputs, selection)
    has_file = not verdict or not (verdict.against or verdict.is_limits_only)
    commands = page.Commands(
        portable(accept) if has_file else [], None if explained is None else portable(explained)
    )
    times = times_in(Path(inputs[0]) if inputs else config.report_dir)
    return page.report(report, verdict, commands, times)
