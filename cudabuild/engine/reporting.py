"""The report folder through a whole build, the same for every front end."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cudabuild._util import files
from cudabuild._util.documents import as_json
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import shown
from cudabuild.engine import journal
from cudabuild.freshness import standing
from cudabuild.freshness.project import without_removed_inputs
from cudabuild.measure.assemble import assemble
from cudabuild.measure.derived import with_derived
from cudabuild.report.model import Gap, Report
from cudabuild.report.records import Bundle, Record
from cudabuild.report.reports import incomplete
from cudabuild.report.storage import REPORT_JSON, ReportFolder, load_report
from cudabuild.settings.config import Config

UNFINISHED = Gap(
    reason="the build failed, was killed or is still running", fix="let a build finish"
)
NOTHING_BUILT = "build the project (pip install .), or wrap its build: cudabuild run -- COMMAND"


class Basis(NamedTuple):
    """What a build's commands were made from."""

    scripts: dict[str, str]
    recipe: str | None = None


class Reporter:
    """From `begin` until `end`, the report folder says that the build has not finished."""

    def __init__(self, config: Config, owner: object, run: str | None = None) -> None:
        self._config, self._run = config, run
        if isinstance(owner, tuple):  # a build through an sdist takes the checkout's place
            owner = [part.replace(config.root_folder, str(config.home), 1) for part in owner]
        self._folder = ReportFolder(config.report_dir)
        self._path = self._folder.bundle_path(owner, whole_build=True)
        self._ended: Bundle | None = None

    def has_run(self) -> bool:
        return self._path.exists()

    def begin(self, gap: Gap = UNFINISHED) -> None:
        earlier = files.load_cached(self._path, Bundle)
        files.save(self._path, self._bundle(earlier.sources if earlier else [], [], [gap], None))
        self._folder.write_report(incomplete(gap.reason, gap.fix))

    def end(
        self, records: Sequence[Record] = (), gaps: Sequence[Gap] = (), basis: Basis | None = None
    ) -> Report:
        sources = sorted(filter(None, {r.info.source for r in records} | {g.source for g in gaps}))
        self._ended = self._bundle(sources, records, gaps, basis)
        if sources:
            standing.supersede(self._folder, self._path, self._ended)
        files.save(self._path, self._ended)
        self._folder.write_index()
        report = current_report(self._config)
        self._folder.write_report(report)
        journal.publish(self._config)
        return report

    def revise(self, basis: Basis) -> None:
        """After `end`, unless another build has begun since."""
        if not (ended := self._ended):
            return
        again = self._bundle(ended.sources, ended.records, ended.gaps, basis)
        if again.records != ended.records and files.load_cached(self._path, Bundle) == ended:
            files.save(self._path, again)
            self._folder.write(REPORT_JSON, as_json(current_report(self._config)))

    def _bundle(
        self,
        sources: list[str],
        records: Sequence[Record],
        gaps: Sequence[Gap],
        basis: Basis | None,
    ) -> Bundle:
        bundle = Bundle(
            root=self._config.root_folder,
            whole_build=True,
            written=time.time(),
            run=self._run,
            sources=sources,
            gaps=list(gaps),
            recipe=basis.recipe if basis else None,
            inputs=basis.scripts if basis else {},
            requires_driver=self._config.settings.requires_driver,
            records=list(records),
        )
        return without_removed_inputs(bundle)


def current_report(config: Config) -> Report:
    return with_derived(read_folder(config.report_dir, config), config.settings)


def read_folder(path: Path, config: Config) -> Report:
    folder = ReportFolder(path)
    if folder.has_records():
        report = assemble(standing.current_bundles(folder, config.root))
        if report.objects or report.unmeasured:
            return report
        return incomplete("no CUDA source was compiled through cudabuild", NOTHING_BUILT)
    if (path / REPORT_JSON).exists():
        return load_report(path / REPORT_JSON)
    raise CudabuildError(f"there is no report in {shown(path)}", NOTHING_BUILT)


@contextlib.contextmanager
def failing_on_bad_settings(owner: object, report_place: Callable[[], Config]) -> Iterator[None]:
    """A bad variable or option fails the build too, and the last report must not outlive that."""
    try:
        yield
    except CudabuildError as error:
        gap = Gap(reason="the build failed on a bad setting", fix=error.fix)
        with contextlib.suppress(CudabuildError, OSError):  # the first error matters more
            Reporter(report_place(), owner).begin(gap)
        raise
