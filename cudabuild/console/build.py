"""The start and the end of a whole build, the same for every front end."""

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from cudabuild._util import files
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import shown
from cudabuild.console import gating, messages
from cudabuild.console.inputs import read_inputs
from cudabuild.gate.check import Options
from cudabuild.gate.verdict import Verdict
from cudabuild.render import cells, html, markdown, text
from cudabuild.report.model import Gap, Report
from cudabuild.report.records import Bundle, Record
from cudabuild.report.reports import incomplete
from cudabuild.report.storage import ReportFolder
from cudabuild.settings.config import Config
from cudabuild.toolchain import compatibility, gpus

UNFINISHED = Gap(
    reason="the build failed, was killed or is still running", fix="let a build finish"
)


class Build:
    """From `begin` until `end`, the report folder says that the build has not finished."""

    def __init__(self, config: Config, owner: object, run: str | None = None) -> None:
        self._config, self._owner, self._run = config, owner, run
        self._folder = ReportFolder(config.report_dir)

    def begin(self, gap: Gap = UNFINISHED) -> None:
        earlier = files.load_cached(self._folder.bundle_path(self._owner, whole_build=True), Bundle)
        self._save(earlier.sources if earlier else [], [], [gap], {})
        self._folder.write_report(incomplete(gap.reason, gap.fix))

    def has_run(self) -> bool:
        return self._folder.bundle_path(self._owner, whole_build=True).exists()

    def end(
        self,
        records: Sequence[Record] = (),
        gaps: Sequence[Gap] = (),
        scripts: dict[str, str] | None = None,
        recipe: str | None = None,
    ) -> Report:
        """`scripts` and `recipe` are what the build was made from, as hashed when it began."""
        sources = sorted(filter(None, {r.info.source for r in records} | {g.source for g in gaps}))
        if sources:
            self._folder.supersede(self._owner, sources)
        self._save(sources, records, gaps, scripts or {}, recipe)
        self._folder.write_index()
        report = read_inputs([], self._config)
        self._folder.write_report(report)
        return report

    def _save(
        self,
        sources: list[str],
        records: Sequence[Record],
        gaps: Sequence[Gap],
        scripts: dict[str, str],
        recipe: str | None = None,
    ) -> None:
        bundle = Bundle(
            root=self._config.root_folder,
            whole_build=True,
            written=time.time(),
            run=self._run,
            sources=sources,
            gaps=list(gaps),
            recipe=recipe,
            inputs=scripts,
            requires_driver=self._config.settings.requires_driver,
            records=list(records),
        )
        self._folder.save(self._owner, bundle)


@contextlib.contextmanager
def failing_on_bad_settings(owner: object, report_place: Callable[[], Config]) -> Iterator[None]:
    """A bad variable or option fails the build too, and the last report must not outlive that."""
    try:
        yield
    except CudabuildError as error:
        gap = Gap(reason="the build failed on a bad setting", fix=error.fix)
        with contextlib.suppress(CudabuildError, OSError):  # the first error matters more
            Build(report_place(), owner).begin(gap)
        raise


def conclude(report: Report, config: Config, host_compiler: str = "g++") -> int:
    """After a successful build: warn, show the report and run the gate, as the settings ask."""
    from_sdist = (config.root / "PKG-INFO").is_file()
    if config.settings.report:
        show_report(report, config)
    else:
        messages.say(f"{cells.summary(report)}; see {shown(config.report_dir)}")
    if from_sdist and not os.path.isabs(config.settings.report_dir):
        messages.say("this is an unpacked sdist: its report lasts only with an absolute report-dir")
    if any(info.unoptimized_by for info in report.objects):
        messages.warn(
            ["this is a debug or unoptimised build: its figures and speed are not a release's"]
        )
    if gpus.driver_may_be_present():
        messages.warn(_gpus_left_out(report, gpus.probe(host_compiler)))
    return _gate(report, config, from_sdist) if config.settings.check else 0


def table(report: Report) -> str:
    return text.report(report, max(shutil.get_terminal_size().columns, text.WIDTH))


def show_report(report: Report, config: Config) -> None:
    messages.write(table(report))
    folder = ReportFolder(config.report_dir)
    folder.write("report.md", markdown.report(report))
    folder.write("report.html", html.report(report, comparison(report, config)))
    messages.say(f"wrote report.json, report.md and report.html in {shown(config.report_dir)}")


def comparison(report: Report, config: Config) -> Verdict | None:
    """The gate's view for a page to show. It decides nothing, so a bad baseline only warns."""
    try:
        return gating.judge(report, config, Options()) if config.baseline.exists() else None
    except CudabuildError as error:
        messages.warn([str(error)])
        return None


def _gate(report: Report, config: Config, from_sdist: bool) -> int:
    # `check = true` in the TOML also reaches strangers who only want to install.
    lenient = not config.is_override("check")
    if lenient and from_sdist:
        messages.say("the gate is skipped in an unpacked sdist; CUDABUILD_CHECK=1 runs it")
        return 0
    try:
        verdict = gating.judge(report, config, Options())
    except CudabuildError as error:
        if not lenient:
            raise
        messages.warn([f"the gate cannot judge this build: {error}"])
        return 0
    gating.show_verdict(verdict, config)
    if lenient and verdict.exit_status == 2:
        messages.warn(["the gate cannot judge this build; CUDABUILD_CHECK=1 makes that an error"])
        return 0
    return verdict.exit_status


def _gpus_left_out(report: Report, machine: gpus.Machine) -> Iterable[str]:
    driver = compatibility.Driver(machine.driver, machine.driver_cuda)
    for gpu in machine.gpus:
        for info in (info for info in report.objects if info.toolkit):
            outcome = compatibility.will_run(
                info.archs, info.ptx, info.toolkit or "", gpu.capability, driver
            )
            if outcome.route == "no":
                cause = f"this build will not run on this machine's {gpu.name}: {outcome.reason}"
                yield f"{cause}\n  fix: {outcome.fix}"
