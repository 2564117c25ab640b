"""What one wrapped nvcc call leaves in the report folder."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from cudabuild._util import context, files
from cudabuild.compilers.recording import output_of
from cudabuild.flags import additions
from cudabuild.flags.command import Command
from cudabuild.flags.options import BOOKKEEPING
from cudabuild.freshness import project, scripts
from cudabuild.integrations.wrapper import variants
from cudabuild.report.model import Gap
from cudabuild.report.naming import Naming
from cudabuild.report.records import Bundle, Record
from cudabuild.report.reports import incomplete
from cudabuild.report.storage import REPORT_JSON, ReportFolder
from cudabuild.settings.config import Config
from cudabuild.toolchain import variables


def asked_of_nvcc(config: Config) -> str:
    """A hash of what the settings and variables add to a call, which its build tool cannot see."""
    added = [arg.text for arg in additions.nvcc_settings_args(config, os.getcwd())]
    environment = variables.values((*variables.FOR_NVCC, "CUDAHOSTCXX"))
    return files.digest(added, config.settings.policy(), environment)


class CallRecords:
    """One file for each source and output, so parallel calls never meet."""

    def __init__(self, command: Command, sources: Sequence[str], config: Config) -> None:
        self._config, self._folder = config, ReportFolder(config.report_dir)
        self._run = context.inherited().run
        self._makefiles = scripts.of_a_call(Path(command.cwd), config)
        naming = Naming(config.root, command.cwd)
        self._outputs = {naming.source(source): output_of(command, source) for source in sources}
        self._variant = files.digest(
            [f.words for f in command.spelled_out if f.name not in BOOKKEEPING]
        )
        self._families = {
            source: variants.make_room((source, output), self._variant, command.cwd, config)
            for source, output in self._outputs.items()
        }

    def pending(self, reason: str) -> None:
        for source, output in self._outputs.items():
            fix = f"compile it to {os.path.basename(output)} again, or delete the report folder"
            self._save(source, output, [], [Gap(reason=reason, fix=fix, source=source)])
        self._outdate_report()

    def save(self, records: list[Record]) -> None:
        for record in records:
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
            run=self._run.id if self._run else None,
            asked=self._run.asked if self._run else asked_of_nvcc(self._config),
            variant=self._variant,
            family=self._families.get(source or "", {}),
            sources=[source] if source else [],
            gaps=gaps,
            recipe=project.recipe(self._config) if source else None,
            inputs=self._makefiles if source else {},
            requires_driver=self._config.settings.requires_driver,
            records=records,
        )
        self._folder.save((source, output), bundle)

    def _outdate_report(self) -> None:
        if (self._folder.path / REPORT_JSON).exists() and not self._run:
            fix = "give the report folder instead, which holds the newer records"
            self._folder.write_report(
                incomplete("a compile has run since this report was written", fix)
            )
