"""Run the gate or update the baseline, and show the result where reviewers look."""

import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from cudabuild._util import files
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import is_within, shown
from cudabuild.analysis.binaries.containers import is_binary
from cudabuild.console import messages
from cudabuild.freshness.project import ProjectTree
from cudabuild.gate import check, update
from cudabuild.gate.baseline import Baseline, encode_baseline, load_baseline
from cudabuild.gate.verdict import Options, Verdict, cannot_judge
from cudabuild.model.operations import EVERYTHING, Selection
from cudabuild.model.report import Report
from cudabuild.model.report_folder import REPORT_JSON, ReportFolder
from cudabuild.render import cells, ci, markdown, text
from cudabuild.settings.config import Config

_MOST_CHANGES_SHOWN = 100


def judge(report: Report, config: Config, options: Options) -> Verdict:
    baseline = None if options.limits_only else _existing_baseline(config)
    return check.check(report, baseline, config.settings, ProjectTree(config), options)


def show_verdict(
    verdict: Verdict,
    config: Config,
    inputs: Sequence[str] = (),
    format: str = "text",
    output: Path | None = None,
    *,
    selection: Selection = EVERYTHING,
    page: Callable[[], str] = str,
) -> None:
    """Against a ref or a build, there is no file to accept a change into."""
    accepting, explained = commands_for(config, inputs, selection)
    steps = cells.next_steps(verdict, [] if verdict.against else accepting, explained)
    _show(verdict, steps, _repository_prefix(config), format, output, page)


def show_refusal(error: CudabuildError, format: str, output: Path | None) -> None:
    from cudabuild.render.html import page

    verdict = Verdict([cannot_judge("bad-input", error.cause, error.fix)], 0)
    empty = Report(complete=False, kernels=[])
    _show(verdict, [], "", format, output, lambda: page.report(empty, verdict))


def _show(
    verdict: Verdict,
    steps: list[tuple[str, str]],
    prefix: str,
    format: str,
    output: Path | None,
    page: Callable[[], str],
) -> None:
    renderings: dict[str, Callable[[], str]] = {
        "html": page,
        "text": lambda: text.verdict(verdict, steps),
        "markdown": lambda: markdown.verdict(verdict, steps),
        "json": lambda: ci.verdict_json(verdict),
        "junit": lambda: ci.verdict_junit(verdict),
    }
    stdout_is_data = format != "text" and output is None
    if os.environ.get("GITHUB_ACTIONS") == "true":
        messages.write(ci.annotations(verdict, prefix), sys.stderr if stdout_is_data else None)
    add_to_step_summary(renderings["markdown"]())
    messages.emit(renderings[format](), output)
    if output is not None:
        messages.write(renderings["text"]())


def add_to_step_summary(page: str) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "a", encoding="utf-8") as summary:
                summary.write(f"{page}\n")
        except OSError as error:  # as in a container that lacks the runner's folders
            messages.warn([f"cannot add to GITHUB_STEP_SUMMARY: {error.strerror}"])


def accept(
    report: Report, config: Config, *, prune: bool = False, selection: Selection = EVERYTHING
) -> None:
    def changed(old: Baseline | None) -> Baseline:
        tree = ProjectTree(config)
        new = update.updated(old, report, tree, config.settings, selection, prune=prune)
        return update.without_dropped_archs(new, report, config.declared) if prune else new

    _rewrite(config, changed)


def retire(archs: Sequence[str], report: Report, config: Config) -> None:
    def changed(old: Baseline | None) -> Baseline:
        known = {arch for _, arch, _ in old.sections()} if old else set()
        if (unknown := sorted(set(archs) - known)) or not old:
            raise CudabuildError(f"the baseline has no {unknown[0]} to retire", "correct --arch")
        return update.without_archs(old, archs, report)

    _rewrite(config, changed)


def _rewrite(config: Config, changed: Callable[[Baseline | None], Baseline]) -> None:
    from filelock import FileLock

    # Jobs of one matrix may update the file at the same time.
    with FileLock(_lock_for(config.baseline)):
        new = changed(old := _existing_baseline(config))
        encoded = encode_baseline(new)
        # A file of an older format stays as it is until its content changes.
        if not (unchanged := old is not None and encode_baseline(old) == encoded):
            files.write(config.baseline, encoded)
    changes = list(update.describe_changes(old, new))
    lines = [cells.one_line(change) for change in changes[:_MOST_CHANGES_SHOWN]]
    if len(changes) > _MOST_CHANGES_SHOWN:
        lines.append(f"... and {len(changes) - _MOST_CHANGES_SHOWN} more")
    lines.append(
        f"{shown(config.baseline)} is up to date"
        if unchanged
        else f"wrote {shown(config.baseline)}"
    )
    messages.write("".join(f"{line}\n" for line in lines))


def _lock_for(path: Path) -> str:
    """Away from the project, where a lock file would turn up in version control."""
    name = f"cudabuild-{files.digest(os.path.expanduser('~'), os.path.realpath(path))}.lock"
    return os.path.join(tempfile.gettempdir(), name)


def _existing_baseline(config: Config) -> Baseline | None:
    return load_baseline(config.baseline) if config.baseline.exists() else None


def commands_for(
    config: Config, inputs: Sequence[str], selection: Selection = EVERYTHING
) -> tuple[list[str], list[str] | None]:
    """The command that accepts what was judged, and the inputs for explain, if it can use them."""
    is_explainable = all(map(_leads_to_code, map(Path, inputs or [str(config.report_dir)])))
    if not inputs and config.is_override("report-dir"):
        inputs = [shown(config.report_dir)]
    options = ["--baseline", shown(config.baseline)] if config.is_override("baseline") else []
    for option, values in (("--arch", selection.archs), ("--source", selection.sources)):
        options += [word for value in values for word in (option, value)]
    return ["cudabuild", "baseline", *inputs, *options], list(inputs) if is_explainable else None


def _leads_to_code(path: Path) -> bool:
    """A log, or a report that was copied away from its folder, has only figures."""
    folder = ReportFolder(path.parent if path.name == REPORT_JSON else path)
    if path.is_dir() or path.name == REPORT_JSON:
        return folder.has_records() or (path.is_dir() and not folder.exists())
    return path.suffix == ".cu" or is_binary(path)


def _repository_prefix(config: Config) -> str:
    """Annotations start at the repository's top, wherever in the workspace that was checked out."""
    checkouts = (
        folder for folder in (config.root, *config.root.parents) if (folder / ".git").is_dir()
    )
    workspace = os.path.realpath(os.environ.get("GITHUB_WORKSPACE") or config.root)
    top = next((str(folder) for folder in checkouts if is_within(folder, workspace)), workspace)
    return (
        f"{os.path.relpath(config.root, top)}/".removeprefix("./")
        if is_within(config.root, top)
        else ""
    )
