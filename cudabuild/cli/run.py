"""`cudabuild run`."""

import argparse
import os
import shlex

from msgspec.structs import replace

from cudabuild._util import files, process
from cudabuild._util.paths import launch_command, user_cache
from cudabuild.cli import arguments
from cudabuild.compilers.caches import CCACHE_HELD_VARIABLE
from cudabuild.console import build, messages
from cudabuild.freshness import scripts
from cudabuild.integrations.wrapper import call, kept_objects
from cudabuild.report.model import Gap, is_deleted
from cudabuild.report.storage import RUN_ID_VARIABLE, ReportFolder
from cudabuild.settings.config import Config
from cudabuild.settings.loading import ROOT_VARIABLE, load_report_place
from cudabuild.toolchain import discovery, mirror
from cudabuild.toolchain.toolkit import Toolkit, check_version, identify

_OWNER = "run"
_SAW_NOTHING = Gap(
    reason=(
        "the command compiled nothing through cudabuild: its objects were up to date, it calls "
        "nvcc by an absolute path, or its tree was configured outside `cudabuild run`"
    ),
    fix="clean the build, configure it afresh under `cudabuild run`, and let it find nvcc on PATH",
)


def main(argv: list[str]) -> int:
    parser = arguments.parser_for("run")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")
    args = parser.parse_args(argv)
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        parser.error("give the build's command, as in: cudabuild run -- make")
    if os.environ.get(RUN_ID_VARIABLE):
        process.become(command)
    with build.failing_on_bad_settings(_OWNER, load_report_place):
        config, run_id = arguments.config_of(args), os.urandom(8).hex()
    record = build.Build(config, _OWNER, run_id)
    record.begin()
    toolkit = _toolkit(config)
    env, host = _environment(config, toolkit, run_id), toolkit.host_compiler
    status = process.run(command, env=env, capture=False).status
    folder = ReportFolder(config.report_dir)
    _keep_generated_sources(folder, config, run_id)
    if status:
        record.end(
            gaps=[
                Gap(reason=f"the build failed with status {status}", fix="fix it, and run it again")
            ]
        )
        return status
    bundles = [bundle for bundle in folder.current_bundles(config.root) if bundle.records]
    if not bundles:
        messages.warn([f"{_SAW_NOTHING.reason}\n  fix: {_SAW_NOTHING.fix}"])
        return build.conclude(record.end(gaps=[_SAW_NOTHING]), config, host)
    calls = [bundle for bundle in bundles if not bundle.whole_build and bundle.sources]
    if kept := [bundle for bundle in calls if bundle.run != run_id]:
        messages.say(f"compiled now: {len(calls) - len(kept)}; kept from earlier: {len(kept)}")
    gaps = kept_objects.built_otherwise(kept, env[call.ASKED_VARIABLE], toolkit.version)
    messages.warn(f"{gap}\n  fix: {gap.fix}" for gap in gaps)
    messages.warn(kept_objects.unseen_neighbours(bundles, config))
    above = scripts.scripts_above((s for bundle in calls for s in bundle.sources), config)
    return build.conclude(record.end(gaps=gaps, scripts=above), config, host)


def _toolkit(config: Config) -> Toolkit:
    found = discovery.find_nvcc(config)
    host = discovery.choose_host_compiler("gcc").path
    toolkit = identify(found.path, host)
    messages.say(f"nvcc {toolkit.version} at {found.path} ({found.reason})")
    messages.warn(check_version(toolkit.version, config))
    return toolkit


def _environment(config: Config, toolkit: Toolkit, run_id: str) -> dict[str, str]:
    home = mirror.stand_in_toolkit(toolkit, user_cache() / "toolkits")
    env = {
        "PATH": f"{home / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        "CUDACXX": str(home / "bin/nvcc"),
        "CUDA_HOME": str(home),
        "CUDA_PATH": str(home),
        ROOT_VARIABLE: config.root_folder,
        RUN_ID_VARIABLE: run_id,
        call.ASKED_VARIABLE: call.asked_of_nvcc(config),
        mirror.RUN_VARIABLE: shlex.join(launch_command("integrations.wrapper.call")),
    }
    if "CCACHE_DISABLE" not in os.environ:
        # A hit in the build's own ccache would never reach the stand-in.
        env |= {"CCACHE_DISABLE": "1", CCACHE_HELD_VARIABLE: "1"}
    return env


def _keep_generated_sources(folder: ReportFolder, config: Config, run_id: str) -> None:
    """A file that this very run used and removed was generated, not deleted."""

    def remaining(inputs: dict[str, str]) -> dict[str, str]:
        return {p: digest for p, digest in inputs.items() if not is_deleted(p, config.root)}

    bundles = folder.bundles()
    made_now = {os.path.basename(s) for b in bundles.values() if b.run == run_id for s in b.sources}
    for path, bundle in bundles.items():
        if bundle.run == run_id:
            now = replace(bundle, inputs=remaining(bundle.inputs))
            if any(is_deleted(source, config.root) for source in bundle.sources):
                records = [
                    replace(r, info=replace(r.info, inputs=remaining(r.info.inputs)))
                    for r in bundle.records
                ]
                now = replace(now, transient=True, records=records)
            if now != bundle:
                files.save(path, now)
        elif bundle.transient and made_now.intersection(map(os.path.basename, bundle.sources)):
            folder.remove(path)  # the same file from an earlier run's temporary folder
