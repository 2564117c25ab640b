"""Measure one .cu file in a scratch folder, outside any build."""

import os
import tempfile
from pathlib import Path

from msgspec.structs import replace

from cudabuild._util import context
from cudabuild._util.errors import CompileError
from cudabuild.analysis.assemble import assemble
from cudabuild.compilers.step import NvccStep, Outcome
from cudabuild.engine import project_measure
from cudabuild.engine.compile_flags import plan_cuda
from cudabuild.engine.needs import needs_of
from cudabuild.engine.replay import Replayed
from cudabuild.engine.reporting import bundles_as_built
from cudabuild.engine.steps import perform
from cudabuild.flags.command import Command
from cudabuild.freshness.project import ProjectTree
from cudabuild.model.records import Bundle, Record
from cudabuild.model.report import Report
from cudabuild.settings.config import Config, args_from, matching_files
from cudabuild.settings.model import Extension
from cudabuild.toolchain.arch_choice import resolve_archs
from cudabuild.toolchain.archs import gencode_flags, split_archs
from cudabuild.toolchain.discovery import cxx_outside_a_build

_SCRIPTS = ("setup.py", "CMakeLists.txt", "meson.build", "Makefile")


def measure_file(path: Path, config: Config, scratch: Path) -> tuple[Report, Outcome]:
    """With the flags that the project's build gives it. Its object is left in `scratch`."""
    root, source = config.root, os.path.relpath(path.resolve(), config.root)
    listing = (
        extension
        for extension in config.settings.extensions
        if any(source in map(os.path.normpath, matching_files(p, root)) for p in extension.sources)
    )
    listed, outcome = next(listing, None), Outcome()
    scripts = [name for name in _SCRIPTS if (root / name).is_file()]
    if scripts and not listed:
        outcome = _as_last_built(source, config, scratch) or _by_its_build(source, config, scratch)
    if not outcome.records:
        outcome = _as_declared(source, listed, config, scratch)
        if scripts and not listed:
            outcome.warnings.append(
                f"no build of the project is known to compile {source}, "
                f"so it got none of the flags that {scripts[0]} gives"
            )
    return _report(outcome, config), outcome


def _as_declared(source: str, listed: Extension | None, config: Config, scratch: Path) -> Outcome:
    extension = listed or Extension(name=Path(source).stem, sources=[source])
    library_dirs = [str(config.root / folder) for folder in extension.library_dirs]
    plan = plan_cuda(
        replace(extension, library_dirs=library_dirs),
        needs_of(extension, profile=config.settings.profile),
        config,
        config.root_folder,
        cxx_outside_a_build(),
        None,
    )
    outcome = _compile(plan.toolkit.nvcc, plan.command, source, config, scratch)
    outcome.warnings += plan.warnings
    return outcome


def _as_last_built(source: str, config: Config, scratch: Path) -> Outcome | None:
    """Unless a build script has changed since. Each variant counts."""
    tree, outcome = ProjectTree(config), Outcome()
    for bundle in bundles_as_built(config.report_dir, config):
        records = [r for r in bundle.records if r.info.source == source and r.replay]
        if records and tree.since_build(
            Report(complete=True, kernels=[], recipe=bundle.recipe, inputs=bundle.inputs)
        ):
            return None
        for record in records:
            again = _replay(record, config, scratch)
            outcome.records += again.records
            outcome.stderr += again.stdout + again.stderr
            outcome.warnings += again.warnings
    return outcome if outcome.records else None


def _replay(record: Record, config: Config, scratch: Path) -> Outcome:
    replayed, setting = Replayed(record, config), config.settings.archs
    built = [name.replace("compute_", "sm_") for name in (*record.info.archs, *record.lto_archs)]
    wanted = (
        setting if setting and config.is_override("archs") else " ".join([*built, *record.info.ptx])
    )
    gencode = gencode_flags(resolve_archs(wanted, replayed.toolkit, "the last build"))
    command = replayed.command.adding(
        args_from("the last build", *gencode, *["-rdc=true"] * record.relocatable)
    )
    asked_now = [arg for arg in config.nvcc_args if arg.origin == "CUDABUILD_NVCC_FLAGS"]
    command = command.adding([] if all(a.text in command.argv for a in asked_now) else asked_now)
    return _compile(
        replayed.toolkit.nvcc, command, replayed.source, config, scratch, record.info.target
    )


def _by_its_build(source: str, config: Config, scratch: Path) -> Outcome:
    if not project_measure.has_build_script(config):
        return Outcome()
    folder = Path(tempfile.mkdtemp(dir=scratch))
    asking = context.Context(only_source=os.path.realpath(config.root / source))
    env = project_measure.WITHOUT_CONCLUSION | context.as_environment(asking)
    env["CUDABUILD_REPORT_DIR"] = str(folder / "report")
    if config.is_override("archs"):
        env["CUDABUILD_ARCHS"] = " ".join(split_archs(config.settings.archs or ""))
    said = bytearray()
    tree = folder / "cmake"
    if status := project_measure.measure_project(config, env, tree=tree, output=said.extend):
        cause = f"the project's build could not compile {source}:\n{os.fsdecode(bytes(said))}"
        raise CompileError(cause.rstrip(), status=status)
    every = (r for bundle in bundles_as_built(folder / "report", config) for r in bundle.records)
    return Outcome(records=[r for r in every if r.info.source == source or r.kind == "link"])


def _compile(
    nvcc: str,
    command: Command,
    source: str,
    config: Config,
    scratch: Path,
    target: str | None = None,
) -> Outcome:
    output = os.path.join(tempfile.mkdtemp(dir=scratch), "scratch.o")
    whole = command.adding(args_from("the command line", "-c", source, "-o", output))
    step = NvccStep(compiler=nvcc, command=whole, target=target, threads=os.cpu_count() or 1)
    return measure(step, config, source)[1]


def _report(outcome: Outcome, config: Config) -> Report:
    return assemble([Bundle(records=outcome.records)])


def measure(step: NvccStep, config: Config, name: str) -> tuple[Report, Outcome]:
    outcome = perform(step, config)
    if outcome.status:
        said = (outcome.stdout + outcome.stderr).rstrip()
        cause = "\n".join(
            filter(None, [f"nvcc could not compile {name}:", said, str(outcome.advice or "")])
        )
        raise CompileError(cause, log=outcome.log, status=outcome.status)
    return _report(outcome, config), outcome
