"""After any fault: no orphan, no half-written file, no false pass, and a good next build."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import BIN, NVCC, Project, compiled_sources, kernel


@pytest.fixture(scope="module")
def first_build(tmp_path_factory):
    return tmp_path_factory.mktemp("first-build")


@pytest.fixture
def built(environment, first_build):
    """Built and accepted, then edited so that it spills. Each test gets it back as it was."""
    root, saved = first_build / "project", first_build / "saved"
    shutil.rmtree(root, ignore_errors=True)
    project = Project(root, os.environ)
    if saved.exists():
        shutil.copytree(saved, root, symlinks=True, dirs_exist_ok=True)
    else:
        project.write("k.cu", kernel(4) + 'extern "C" int value() { return 4; }')
        project.package()
        project.build_ext()
        project.cudabuild("baseline")
        shutil.copytree(root, saved, symlinks=True)
    project.write("k.cu", kernel(64) + 'extern "C" int value() { return 64; }')
    return project


def processes_in(project):
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if int(entry.name) != os.getpid() and (entry / "cwd").readlink().is_relative_to(
                project.root
            ):
                found[int(entry.name)] = (entry / "cmdline").read_bytes().decode()
    return found


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return result


@contextlib.contextmanager
def leaving_no_process(project):
    try:
        yield
        with contextlib.suppress(AssertionError):  # the check below names them
            wait_for(lambda: not processes_in(project), seconds=20)
    finally:
        for pid in (left := processes_in(project)):
            os.kill(pid, signal.SIGKILL)
    assert not left


def start(project, *argv, **env):
    return subprocess.Popen(
        argv or project.setup_argv("build_ext", "--inplace"),
        cwd=project.root,
        env=project.env | env,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # off in background jobs
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def recovers(project):
    project.build_ext("--cuda-check", status=1)
    assert project.call() == 64 and project.report()["complete"]


@pytest.mark.parametrize(
    ("pause_at", "victim", "number"),
    [
        ("-E", "group", signal.SIGINT),
        ("-E", "build", signal.SIGKILL),
        ("-c", "build", signal.SIGTERM),
        ("-c", "group", signal.SIGKILL),
        ("-E", "sleep", signal.SIGKILL),
        ("-shared", "group", signal.SIGKILL),
    ],
)
def test_a_build_that_is_killed(built, pause_at, victim, number):
    # It pauses for longer than the test waits, so only a kill can make it go away in time.
    pause = (
        f'case " $* " in *" {pause_at} "*k.c*) mkdir paused 2>/dev/null && exec sleep 600;; esac'
    )
    built.write("bin/g++", f'#!/bin/sh\n{pause}\nexec g++ "$@"\n').chmod(0o755)
    built.env["CXX"] = str(built.root / "bin/g++")
    with start(built) as build:
        with leaving_no_process(built):
            wait_for((built.root / "paused").exists)
            assert "still running" in built.cudabuild("check", status=2)
            if victim == "group":
                os.killpg(build.pid, number)
            elif victim == "build":
                build.send_signal(number)
            else:
                os.kill(
                    max(pid for pid, words in processes_in(built).items() if victim in words),
                    number,
                )
        said = build.communicate()[0]
    assert build.returncode != 0 and "Traceback" not in said
    assert victim in ("group", "build") or "CUDABUILD_JOBS=1" in said
    assert not built.report()["complete"]
    built.cudabuild("check", status=2, saying="the build failed")
    recovers(built)


def test_a_wrapper_that_is_killed_takes_its_compiler_along(project):
    project.write("k.cu", kernel(4))
    pause = 'case "$*" in *k.cu*) touch paused; exec sleep 600;; esac'
    project.write("g++", f'#!/bin/sh\n{pause}\nexec g++ "$@"\n').chmod(0o755)
    argv = BIN / "cudabuild", "nvcc", "-ccbin", "./g++", "-c", "k.cu"
    with start(project, *argv) as call, leaving_no_process(project):
        wait_for((project.root / "paused").exists)
        call.kill()
    project.cudabuild("check", "--no-baseline", status=2, saying="was killed")


DIES_WHILE_STARTING = """
import os, signal, subprocess
from cudabuild._util import process

def start_then_die(*args, popen=subprocess.Popen, **options):
    popen(*args, **options)
    os.kill(os.getpid(), signal.SIGKILL)

subprocess.Popen = start_then_die
process.run(["sleep", "600"], capture={})
"""


@pytest.mark.parametrize("capture", [True, False])
def test_a_kill_in_the_instant_that_a_program_starts(project, capture):
    script = DIES_WHILE_STARTING.format(capture)
    with start(project, sys.executable, "-c", script) as caller, leaving_no_process(project):
        assert caller.wait() == -signal.SIGKILL


@pytest.mark.parametrize("closed", ["", "<&-", ">&-", "2>&-", ">&- 2>&-", "<&- >&- 2>&-"])
def test_programs_run_with_our_own_streams_closed(project, closed):
    script = """
from cudabuild._util import process
finished = process.run(["sh", "-c", "cat; echo err >&2; exit 3"], timeout=20)
with open("got", "w") as file:
    file.write(repr(finished[:3]))
"""
    project.run("sh", "-c", f'printf in | "$@" {closed}', "sh", sys.executable, "-c", script)
    passed_on = "" if "<" in closed else "in"
    assert (project.root / "got").read_text() == repr((3, passed_on, "err\n"))


def test_two_builds_in_one_tree_take_turns(built):
    builds = [start(built), start(built)]
    said = [build.communicate()[0] for build in builds]
    assert [build.returncode for build in builds] == [0, 0]
    assert sorted(map(compiled_sources, said)) == [[], ["k.cu"]]
    recovers(built)


def with_a_full_disk(project, blocks, *argv, status):
    """Writes past the limit fail, as on a full disk, for root too."""
    return project.run(
        "sh", "-c", f'trap "" XFSZ; ulimit -f {blocks}; exec "$@"', "sh", *argv, status=status
    )


def test_a_full_disk(built):
    baseline = (built.root / "cuda-baseline.json").read_bytes()
    for blocks in (0, 100):
        with_a_full_disk(built, blocks, *built.setup_argv("build_ext", "--inplace"), status="fails")
        built.cudabuild("check", status=2, saying="the build failed" if blocks else "k.cu changed")
    recovers(built)
    assert "space" in with_a_full_disk(built, 0, "cudabuild", "baseline", status=2)
    assert (built.root / "cuda-baseline.json").read_bytes() == baseline
    assert not list(built.root.rglob("*.tmp"))


def test_a_read_only_report_folder(built):
    folders = [built.root / "build/cuda-report", built.root / "build/cuda-report/cudabuild-records"]
    for folder in folders:
        folder.chmod(0o555)
    # Root writes anywhere until it gives up that right.
    mortal = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    said = built.run(*mortal, *built.setup_argv("build_ext", "--inplace"), status=2)
    assert "cannot write" in said and "Permission denied" in said and not compiled_sources(said)
    built.cudabuild("check", status=2, saying="k.cu changed")
    for folder in folders:
        folder.chmod(0o755)
    recovers(built)


def test_only_our_own_files_are_touched(built):
    theirs = [
        built.write(f"mine/{name}", "mine")
        for name in ("report.md", "notes.json", "cudabuild-records/x.json")
    ]
    built.build_ext("--cuda-report-dir=mine", SECRET_TOKEN="hunter2", CUDACXX=NVCC)
    assert "would be lost" in built.build_ext("--cuda-report-dir=mine", "--cuda-report", status=2)
    assert [path.read_text() for path in theirs] == ["mine"] * 3
    assert not [p for p in (built.root / "mine").rglob("*.json") if "hunter2" in p.read_text()]
