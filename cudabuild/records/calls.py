"""What one wrapped nvcc call leaves in the report folder."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from cudabuild._util import context, files
from cudabuild.compilers.recording import output_of
from cudabuild.flags import additions
from cudabuild.flags.command import Command
from cudabuild.flags.options import BOOKKEEPING
from cudabuild.freshness import project, scripts
from cudabuild.model.naming import Naming
from cudabuild.model.operations import incomplete
from cudabuild.model.records import Record
from cudabuild.model.report import Gap
from cudabuild.model.report_folder import REPORT_JSON, ReportFolder
from cudabuild.records.counting import code_of
from cudabuild.records.current import files_that_hold
from cudabuild.records.ledger import Ledger, call_name
from cudabuild.records.manifest import FinishedFile, Manifest, portable, this_host
from cudabuild.records.matching import hashes_of
from cudabuild.records.store import Store, name_of
from cudabuild.settings.config import Config
from cudabuild.toolchain import variables


def asked_of_nvcc(config: Config) -> str:
    """A hash of what the settings and variables add to a call, which its build tool cannot see."""
    added = [arg.text for arg in additions.nvcc_settings_args(config, os.getcwd())]
    environment = variables.values((*variables.FOR_NVCC, "CUDAHOSTCXX"))
    return files.digest(added, config.settings.policy(), environment, *config.settings.once_set())


class Call:
    """It has one manifest for each source and output."""

    def __init__(self, command: Command, sources: Sequence[str], config: Config) -> None:
        self._config, self._store = config, Store(config.report_dir)
        self._run = context.inherited().run
        self._makefiles = scripts.of_a_call(Path(command.cwd), config)
        naming = Naming(config.root, command.cwd)
        self._outputs = {naming.source(source): output_of(command, source) for source in sources}
        self._variant = files.digest(
            [f.words for f in command.spelled_out if f.name not in BOOKKEEPING]
        )
        self._written: set[str] = set()

    def pending(self, reason: str) -> None:
        for source, output in self._outputs.items():
            fix = f"compile it to {os.path.basename(output)} again, or delete the report folder"
            self._write(source, output, gaps=[Gap(reason=reason, fix=fix, source=source)])
        self._outdate_report()

    def finish(self, records: Sequence[Record]) -> None:
        names = {self._write(r.info.source, r.output, record=r): r for r in records}
        for name in self._written - names.keys():
            self._store.remove(name)
        # A run lists the files at its end. A fatbin's hash already says all of a lone output.
        if unlisted := {n: r for n, r in names.items() if not self._run and not r.fatbin}:
            ledger = Ledger(self._config)
            for name, record in unlisted.items():
                ledger.list_files(name, ledger.look_into([record.output]))
            ledger.save(only=unlisted)
        if records:
            self._outdate_report()

    def _write(
        self,
        source: str | None,
        output: str,
        record: Record | None = None,
        gaps: Sequence[Gap] = (),
    ) -> str:
        config, run, output = self._config, self._run, portable(output, self._config)
        if (name := call_name(source, output)) not in self._written:
            self._move_aside(name)
            self._written.add(name)
        is_known = record and record.fatbin and not run
        manifest = Manifest(
            kind="call",
            root=config.root_folder,
            host=this_host(),
            run=run.id if run else None,
            command=run.command if run else "",
            asked=run.asked if run else asked_of_nvcc(config),
            variant=self._variant,
            output=output,
            sources=[source] if source else [],
            recipe=project.recipe(config) if source else None,
            settings=project.settings_digest(config) if source else "",
            inputs=self._makefiles if source else {},
            requires_driver=config.settings.requires_driver,
            gaps=list(gaps),
            records=[record] if record else [],
            files=[FinishedFile(output, record.output_digest, [record.fatbin])]
            if record and is_known
            else [],
        )
        self._store.save(name, manifest)
        return name

    def _move_aside(self, name: str) -> None:
        """The build may have used the object that this call overwrites."""
        earlier = self._store.find(name)
        if not earlier or not earlier.records:
            return
        # Single calls keep one for each variant, since no end of a build clears them away.
        version = sorted(code_of(earlier)) if self._run else None
        aside = name_of("call", (name, earlier.variant, version))
        self._store.save(aside, replace(earlier, displaced=True, files=[]))
        if not self._run and earlier.variant != self._variant:
            # Now, so that a CI job with only the report folder knows of the copies too.
            ledger = Ledger(self._config)
            hashes = {digest for record in earlier.records for digest in hashes_of(record)}
            holders = files_that_hold(ledger, hashes)
            ledger.list_files(aside, (file for file in holders if file.path != earlier.output))
            ledger.save(only=[aside])

    def _outdate_report(self) -> None:
        folder = ReportFolder(self._config.report_dir)
        if (folder.path / REPORT_JSON).exists() and not self._run:
            fix = "give the report folder instead, which holds the newer records"
            folder.write_report(incomplete("a compile has run since this report was written", fix))
