"""Run any command with a stand-in nvcc and hooks in Python, and report on what it compiled."""

import os
import shlex
from collections.abc import Sequence

from cudabuild._util import context, process
from cudabuild._util.errors import CudabuildError, NoNvccError
from cudabuild._util.paths import launch_command, some_of, user_cache
from cudabuild.console import after_build, messages
from cudabuild.engine import journal
from cudabuild.engine.reporting import Reporter, failing_on_bad_settings
from cudabuild.freshness import scripts
from cudabuild.integrations.jit.recording import spooling
from cudabuild.integrations.jit.saving import save_kernels
from cudabuild.integrations.wrapper import archs, stand_in
from cudabuild.integrations.wrapper.modules import import_warnings
from cudabuild.model import saved_kernels
from cudabuild.model.report import Gap
from cudabuild.records import runs, runtime
from cudabuild.records.calls import asked_of_nvcc
from cudabuild.records.counting import count
from cudabuild.records.ledger import Ledger
from cudabuild.records.store import Store
from cudabuild.settings.config import Config
from cudabuild.settings.loading import ROOT_VARIABLE, load_config, load_report_place
from cudabuild.toolchain.selection import select_toolkit
from cudabuild.toolchain.toolkit import Toolkit, check_version
from cudabuild.toolchain.torch import NVCC_VARIABLE, find_torch, nvcc_command

_OWNER = "run"
_SAW_NOTHING = Gap(
    reason="the command compiled nothing through cudabuild, and made no file with device code",
    fix="clean the build, configure it afresh under `cudabuild run`, and let it find nvcc on PATH",
)


def run_build(command: Sequence[str], *, saves_kernels: bool = False) -> int:
    if context.inherited().run:
        if saves_kernels:
            raise CudabuildError(
                "this already runs under `cudabuild run`", "give --save-kernels to the outer one"
            )
        process.become(command)
    with failing_on_bad_settings(_OWNER, load_report_place):
        config = load_config()
        messages.warn(config.warnings)
    if saves_kernels:  # before a long run, since a damaged file would lose its result
        saved_kernels.load(config.root)
    allows_ccache = "CCACHE_DISABLE" not in os.environ
    called = [os.path.relpath(".", config.root), *command]
    program = runtime.run_of(os.urandom(8).hex(), called, os.environ)
    run = context.Run(**program._asdict(), asked=asked_of_nvcc(config), allows_ccache=allows_ccache)
    reporter = Reporter(config, _OWNER, run.id)
    reporter.begin()
    journal.start(config)
    toolkit = _toolkit(config)
    # By the file system's clock, which on a cluster is not ours.
    started = Store(config.report_dir).path(reporter.name).stat().st_mtime_ns
    with spooling(config, save=saves_kernels) as spool:
        env = _environment(config, run) | spool.environment()
        env |= _with_stand_in(config, toolkit) if toolkit else {}
        status = process.run(command, env=env, capture=False).status
        unrecorded = spool.publish(config, program, is_whole=not status)
        if saves_kernels and not status and not spool.gaps():
            save_kernels(spool, config)
        elif saves_kernels:
            messages.warn([f"the run was not whole, so {saved_kernels.FILE} stays as it was"])
    ledger = Ledger(config)
    made = runs.settle(ledger, reporter.name, run, started, succeeded=not status)
    if status:
        reason = f"the build failed with status {status}"
        ledger.update(
            reporter.name, gaps=[Gap(reason=reason, fix="see the first error it printed")]
        )
        reporter.publish(ledger)
        return status
    messages.warn(import_warnings(config, made))
    gaps = [*ledger.manifests[reporter.name].gaps, *_survey(ledger, run, toolkit)]
    ledger.update(reporter.name, gaps=gaps)
    report = reporter.publish(ledger)
    messages.warn(
        [*reporter.warnings, *(f"{gap}\n  fix: {gap.fix}" for gap in (*gaps, *unrecorded))]
    )
    return after_build.conclude(report, config)


def _survey(ledger: Ledger, run: context.Run, toolkit: Toolkit | None) -> list[Gap]:
    config = ledger.config
    result = count(list(ledger.manifests.values()), ledger.read, config)
    if not any(record.info.source for bundle in result.bundles for record in bundle.records):
        return [_SAW_NOTHING]
    calls = [c for c in ledger.calls().values() if c.records and c.sources and not c.displaced]
    if kept := sum(call.run != run.id for call in calls):
        messages.say(f"compiled now: {len(calls) - kept}; kept from earlier: {kept}")
    if result.unrecorded:
        cause = (
            f"{some_of(result.unrecorded)} holds device code whose compile was not seen; the gate "
            "reads it from that file, but your flags and flag policy did not reach it"
        )
        messages.warn([f"{cause}\n  fix: clean once, and let the build find nvcc on PATH"])
    if not toolkit:
        return []
    messages.warn(archs.others_built(archs.wanted_archs(config, toolkit), calls, config))
    return list(runs.built_otherwise(ledger, run, toolkit.version))


def _toolkit(config: Config) -> Toolkit | None:
    # A command that is run may be torch's build, which would take PYTORCH_NVCC.
    torch = find_torch() if nvcc_command().program else None
    try:
        toolkit, found, *_ = select_toolkit(config, cxx="gcc", torch=torch)
    except NoNvccError as error:  # Triton and CuPy bring their own compilers
        messages.say(f"{error.cause}; if the command needs one, {error.fix}")
        return None
    messages.say(f"nvcc {toolkit.version} at {found.path} ({found.reason})")
    messages.warn(check_version(toolkit.version, config))
    return toolkit


def _with_stand_in(config: Config, toolkit: Toolkit) -> dict[str, str]:
    front = stand_in.stand_in_toolkit(toolkit, user_cache() / "toolkits")
    home = front.parent
    path = (front, os.environ.get("PATH", os.defpath), home / "bin")
    launcher, named, flags = nvcc_command()
    return {
        **({NVCC_VARIABLE: shlex.join([*launcher, f"{home}/bin/nvcc", *flags])} if named else {}),
        "PATH": os.pathsep.join(map(str, path)),
        "CUDACXX": str(home / "bin/nvcc"),
        "CUDA_HOME": str(home),
        "CUDA_PATH": str(home),
        **archs.as_variables(archs.wanted_archs(config, toolkit)),
    }


def _environment(config: Config, run: context.Run) -> dict[str, str]:
    return {
        ROOT_VARIABLE: config.root_folder,
        # With these, Make names its scripts, and CMake the objects that its tree still builds.
        scripts.MAKEFILE_LIST: "",
        "CMAKE_EXPORT_COMPILE_COMMANDS": os.environ.get("CMAKE_EXPORT_COMPILE_COMMANDS", "ON"),
        **context.as_environment(
            context.Context(run=run), launch_command("integrations.wrapper.call")
        ),
    }
