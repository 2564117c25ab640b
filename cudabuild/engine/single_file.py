"""Measure one .cu file in a scratch folder, outside any build."""

import os
import tempfile
from pathlib import Path

from msgspec.structs import replace

from cudabuild._util.errors import CompileError
from cudabuild.compilers.step import NvccStep, Outcome
from cudabuild.engine.cuda_flags import plan_cuda
from cudabuild.engine.needs import needs_of
from cudabuild.engine.steps import perform
from cudabuild.measure.assemble import assemble
from cudabuild.report.model import Report
from cudabuild.report.records import Bundle
from cudabuild.settings.config import Config, args_from, matching_files
from cudabuild.settings.model import Extension
from cudabuild.toolchain.discovery import cxx_outside_a_build

_UNREAD = ("setup.py", "CMakeLists.txt", "meson.build", "Makefile")


def measure_file(path: Path, config: Config) -> tuple[Report, Outcome]:
    """With the flags of the extension in pyproject.toml that lists the file, if one does."""
    root, source = config.root, os.path.relpath(path.resolve(), config.root)
    listing = (
        extension
        for extension in config.settings.extensions
        if any(source in map(os.path.normpath, matching_files(p, root)) for p in extension.sources)
    )
    listed = next(listing, None)
    extension = listed or Extension(name=path.stem, sources=[source])
    library_dirs = [str(root / folder) for folder in extension.library_dirs]
    plan = plan_cuda(
        replace(extension, library_dirs=library_dirs),
        needs_of(extension),
        config,
        str(root),
        cxx_outside_a_build(),
        None,
    )
    with tempfile.TemporaryDirectory(prefix="cudabuild-") as scratch:
        files = args_from("the command line", "-c", source, "-o", f"{scratch}/scratch.o")
        step = NvccStep(
            compiler=plan.toolkit.nvcc,
            command=plan.command.adding(files),
            threads=os.cpu_count() or 1,
        )
        report, outcome = measure(step, config, source)
    outcome.warnings += plan.warnings
    if not listed and (scripts := [name for name in _UNREAD if (root / name).is_file()]):
        outcome.warnings.append(f"{source} was compiled without any flags that {scripts[0]} gives")
    return report, outcome


def measure(step: NvccStep, config: Config, name: str) -> tuple[Report, Outcome]:
    outcome = perform(step, config)
    if outcome.status:
        said = (outcome.stdout + outcome.stderr).rstrip()
        cause = "\n".join(
            filter(None, [f"nvcc could not compile {name}:", said, str(outcome.advice or "")])
        )
        raise CompileError(cause, log=outcome.log, status=outcome.status)
    bundle = Bundle(root=config.root_folder, whole_build=True, records=outcome.records)
    return assemble([bundle]), outcome
