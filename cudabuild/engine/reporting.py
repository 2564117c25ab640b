"""The report folder through a whole build, the same for every front end."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from cudabuild._util.context import enclosing_run_id
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import shown
from cudabuild.analysis.assemble import assemble, with_derived
from cudabuild.engine import journal
from cudabuild.freshness.project import without_removed_inputs
from cudabuild.model.operations import incomplete
from cudabuild.model.records import Bundle, Record
from cudabuild.model.report import Gap, Report
from cudabuild.model.report_folder import REPORT_JSON, ReportFolder, load_report
from cudabuild.records import pruning
from cudabuild.records.current import counted, current_bundles
from cudabuild.records.ledger import Ledger
from cudabuild.records.manifest import Kind, Manifest, this_host
from cudabuild.records.store import Store, name_of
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
        """With `run`, it is that `cudabuild run` itself."""
        if isinstance(owner, tuple):  # a build through an sdist takes the checkout's place
            owner = [part.replace(config.root_folder, str(config.home), 1) for part in owner]
        self._kind: Kind = "run" if run else "build"
        self.name = name_of(self._kind, owner)
        self.warnings: list[str] = []  # about code that the gate leaves out
        self._config, self._run = config, run or enclosing_run_id()
        self._folder, self._store = ReportFolder(config.report_dir), Store(config.report_dir)
        self._ended: Manifest | None = None

    def has_run(self) -> bool:
        return self._store.path(self.name).exists()

    def begin(self, gap: Gap = UNFINISHED) -> None:
        manifest = self._manifest(gaps=[gap])
        if earlier := self._store.find(self.name):
            manifest = replace(manifest, sources=earlier.sources, read=earlier.read)
        if earlier and earlier.kind == "run":  # its build tool keeps the files that it has made
            manifest = replace(
                manifest, kind="run", files=earlier.files, passed_over=earlier.passed_over
            )
        self._store.save(self.name, manifest)
        self._folder.write_report(incomplete(gap.reason, gap.fix))

    def end(
        self,
        records: Sequence[Record] = (),
        gaps: Sequence[Gap] = (),
        basis: Basis | None = None,
        finished_files: Iterable[str] = (),
    ) -> Report:
        """Without a `basis`, the build has failed."""
        sources = sorted(filter(None, {r.info.source for r in records} | {g.source for g in gaps}))
        manifest = self._manifest(
            sources=sources,
            records=list(records),
            gaps=list(gaps),
            recipe=basis.recipe if basis else None,
            inputs=basis.scripts if basis else {},
        )
        for name in self._store.names():
            if (sources or name == self.name) and not self._store.find(name):
                self._store.remove(name)  # it is damaged, and this build speaks for the folder
        ledger = Ledger(self._config)
        earlier = ledger.manifests.get(self.name, manifest)
        ledger.manifests[self.name] = without_removed_inputs(manifest, self._config.root)
        ledger.list_files(self.name, ledger.look_into(finished_files))
        if sources:
            dropped = set(earlier.sources).difference(sources) if basis and not gaps else ()
            own = {file.path for file in ledger.manifests[self.name].files}
            gone = pruning.after_build(ledger, self.name, dropped)
            ledger.delist(pruning.left_over_files(ledger, gone, own))
            ledger.read_unrecorded()
        return self.publish(ledger)

    def publish(self, ledger: Ledger) -> Report:
        """Save the manifests of a build that has ended, and write its report."""
        ledger.save()
        self._store.write_index()
        self._ended = ledger.manifests[self.name]
        result = counted(ledger)
        self.warnings = result.warnings
        report = with_derived(_as_report(result.bundles), self._config.settings)
        self._folder.write_report(report)
        journal.publish(self._config)
        return report

    def revise(self, basis: Basis, finished_files: Iterable[str]) -> None:
        """After `end`, for what the build script did since. Not if another build has begun."""
        if not (ended := self._ended):
            return
        ledger = Ledger(self._config)
        saved = ledger.manifests.get(self.name)
        if not saved or (saved.gaps, saved.files) != (ended.gaps, ended.files):
            return
        again = without_removed_inputs(saved, self._config.root)
        if again.records != saved.records:
            again = replace(again, recipe=basis.recipe, inputs=basis.scripts)
        ledger.manifests[self.name] = without_removed_inputs(again, self._config.root)
        ledger.list_files(self.name, ledger.look_into(finished_files))
        again = ledger.manifests[self.name]
        if again.records != saved.records or any(f not in saved.files for f in again.files):
            self.publish(ledger)

    def _manifest(self, **fields: object) -> Manifest:
        manifest = Manifest(
            kind=self._kind,
            root=self._config.root_folder,
            host=this_host(),
            run=self._run,
            requires_driver=self._config.settings.requires_driver,
        )
        return replace(manifest, **fields)


def current_report(config: Config) -> Report:
    return with_derived(read_folder(config.report_dir, config), config.settings)


def read_folder(path: Path, config: Config, *, as_built: bool = False) -> Report:
    if ReportFolder(path).has_records():
        return _as_report(current_bundles(path, config, as_built=as_built))
    if (path / REPORT_JSON).exists():
        return load_report(path / REPORT_JSON)
    raise CudabuildError(f"there is no report in {shown(path)}", NOTHING_BUILT)


def _as_report(bundles: Sequence[Bundle]) -> Report:
    report = assemble(bundles)
    if report.objects or report.unmeasured:
        return report
    return incomplete("no CUDA source was compiled through cudabuild", NOTHING_BUILT)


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
