"""The steps that open and close every CMake build, and those behind the cuda-* targets."""

import contextlib
import os
import time
from collections.abc import Iterator

from msgspec import Struct

from cudabuild._util import files
from cudabuild._util.errors import CudabuildError
from cudabuild.console import build, gating, messages
from cudabuild.console.inputs import read_inputs
from cudabuild.engine import reuse
from cudabuild.engine.build_header import write_build_header
from cudabuild.freshness.scripts import hash_scripts
from cudabuild.gate.check import Options
from cudabuild.integrations.cmake import uninstrumented
from cudabuild.integrations.cmake.project import Project, Target, Workspace
from cudabuild.report.model import Gap
from cudabuild.report.records import Record
from cudabuild.settings.config import Config
from cudabuild.settings.loading import load_config
from cudabuild.toolchain import toolkit
from cudabuild.toolchain.archs import KEYWORDS, parse_arch, split_archs
from cudabuild.toolchain.variables import hidden_inputs

_UNFINISHED = Gap(
    reason=build.UNFINISHED.reason,
    fix="let a build finish; after building single targets, build the target cuda-report",
)


class _Began(Struct):
    scripts: dict[str, str]
    recipe: str


def main(argv: list[str]) -> int:
    return messages.guarded(lambda: _run(argv[0], Workspace(argv[1]), argv[2][1:]))


def _run(step: str, workspace: Workspace, configuration: str) -> int:
    project = workspace.project()
    with build.failing_on_bad_settings(project.owner, project.report_place):
        config = project.config()
    record = build.Build(config, project.owner)
    marker = workspace.path / "began.json"  # there from the start of a build to its end
    passed = workspace.path / "passed.json"  # who asked for the gate that this build has passed
    gate = config.origins.get("check", "") if config.settings.check else ""

    def end() -> None:
        if began := files.load_cached(marker, _Began):
            records, gaps = _collect(workspace, config, workspace.targets(project, configuration))
            record.end(records, gaps, began.scripts, began.recipe)

    if step == "begin":
        passed.unlink(missing_ok=True)
        record.begin(_UNFINISHED)
        _begin(workspace, project, config, workspace.targets(project, configuration))
    elif step == "end":
        end()
        marker.unlink(missing_ok=True)
    elif step == "install":
        if gate and files.load_cached(passed, str) != gate:
            end()
            return build.conclude(read_inputs([], config), config, project.host_compiler)
    elif step == "conclude":
        status = build.conclude(read_inputs([], config), config, project.host_compiler)
        files.save(passed, "" if status else gate)
        return status
    elif step == "report":
        build.show_report(read_inputs([], config), config)
    elif step == "baseline":
        gating.accept(read_inputs([], config), config)
    else:
        verdict = gating.judge(read_inputs([], config), config, Options())
        gating.show_verdict(verdict, config)
        return verdict.exit_status
    return 0


def _begin(workspace: Workspace, project: Project, config: Config, targets: list[Target]) -> None:
    """Every object depends on the stamp, which changes when the build tool would miss a change."""
    _require_same_toolchain(project, config)
    scripts = project.configure_inputs()
    files.save(
        workspace.path / "began.json", _Began(hash_scripts(scripts, config), config.recipe())
    )
    found = toolkit.identify(project.nvcc, project.host_compiler, workspace.path)
    headers = [
        write_build_header(
            workspace.path / "include" / t.name, found.version, _archs(t), config.settings
        )
        for t in targets
    ]
    settings = config.settings
    policy = (settings.policy(), settings.requires_toolkit)
    flags = (settings.nvcc_flags, settings.cxx_flags, settings.profile, hidden_inputs())
    state = files.digest(policy, flags, headers, found.fingerprint, config.root_folder)
    previous = workspace.stamp.read_text().split() if workspace.stamp.exists() else []
    if previous[:1] != [state] or any(_missed_changes(workspace, config, targets)):
        files.write(workspace.stamp, f"{state} {time.time_ns()}\n")


def _missed_changes(workspace: Workspace, config: Config, targets: list[Target]) -> Iterator[bool]:
    hasher = reuse.Hasher()
    for path in (path for target in targets for path in target.objects if os.path.exists(path)):
        history = reuse.load_history(workspace.slot(path, config))
        if not history:
            yield path.endswith(".cu.o")
            continue
        built = os.path.getmtime(path)
        for changed in hasher.changed(history):
            with contextlib.suppress(OSError):  # the build tool notices a missing file
                yield changed in history.unlisted or os.path.getmtime(changed) <= built
        yield bool(history.key) and files.file_digest(path) != history.output
        yield hasher.finds_other_headers(history)
        yield any(toolkit.program_stamp(name) != stamp for name, stamp in history.compilers.items())


def _collect(
    workspace: Workspace, config: Config, targets: list[Target]
) -> tuple[list[Record], list[Gap]]:
    records, gaps = [], list(uninstrumented.gaps(workspace, targets))
    for target in targets:
        for path in target.objects:
            history = reuse.load_history(workspace.slot(path, config))
            is_built = history and history.key and history.output == files.file_digest(path)
            if history and is_built and os.path.getmtime(path) >= workspace.stamp.stat().st_mtime:
                records += history.records
            elif path.endswith(".cu.o") or (history and history.records):
                reason = f"{os.path.basename(path)} of {target.name} was not built by cudabuild"
                fix = "build every instrumented target, as the target cuda-report does"
                gaps.append(Gap(reason=reason, fix=fix, target=target.name))
        links = filter(None, map(reuse.load_history, workspace.link_slots(target.name)))
        records += [record for link in links for record in link.records]
    return records, gaps


def _archs(target: Target) -> list[str]:
    words = [word for word in split_archs(target.archs) if word != "off"]
    return [
        w if w in KEYWORDS else str(parse_arch(w, target.name, cmake_meaning=True)) for w in words
    ]


def _require_same_toolchain(project: Project, config: Config) -> None:
    """CMake fixes these while configuring, so a variable given only now would be dropped."""
    then = load_config(start=config.root, environ=project.environment, defines=project.defines)
    for key in ("archs", "nvcc"):
        if getattr(config.settings, key) != getattr(then.settings, key):
            raise CudabuildError(
                f"{config.origins[key]} was not set like this when the tree was configured",
                f"configure again with it, or pass -DCUDABUILD_{key.upper()} to cmake",
            )
