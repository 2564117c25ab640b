import contextlib
import shutil
import sys
from types import SimpleNamespace

from support import NVCC, compiled_sources, figures_in_report, kernel
from support.engine import pythons_own_tools

from cudabuild._util import files, job_slots
from cudabuild.model import timing

ALONE = f"""
import pathlib, sys
sys.modules["setuptools"] = sys.modules["distutils"] = None
from cudabuild.console import messages
from cudabuild.engine.build import Build
from cudabuild.engine.target import HostTools, Target
from cudabuild.settings.loading import load_config
from cudabuild.settings.model import Extension

extension = Extension(name="alone", sources=["k.cu", "module.c"], archs="80")
build = Build(load_config(), messages, owner="me", folder=".", workspace=pathlib.Path("work"))
with build.running():
    build.link(Target(extension=extension, module="alone.so", tools={pythons_own_tools()!r}))
import alone
print("imported", alone.__name__)
"""
MODULE = """
    #include <Python.h>
    static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "alone"};
    PyMODINIT_FUNC PyInit_alone(void) { return PyModule_Create(&definition); }
"""


def test_a_module_is_built_and_imported_without_setuptools(project):
    project.write("k.cu", kernel(40))
    project.write("module.c", MODULE)
    project.run(sys.executable, project.write("alone_build.py", ALONE), saying="imported alone")
    assert figures_in_report(project.report()) == project.plain_figures("k.cu")


def test_the_longest_compile_starts_first(project):
    for name in "abc":
        project.write(f"{name}.cpp", "")
    project.package(["*.cpp"])
    project.write("g++", '#!/bin/sh\ncase "$*" in *b.cpp*) sleep 1;; esac\nexec g++ "$@"\n').chmod(
        0o755
    )
    assert "slowest: b.cpp" in project.build_ext("-j1", CXX=project.root / "g++")
    assert "[1/3] b.cpp" in project.build_ext("-j1", "--force", CXX=project.root / "g++")


def test_a_source_that_cannot_be_split_is_not_left_to_the_end(project):
    for name in ("a.cu", "b.cu", "host.cpp"):
        project.write(name, "")
    project.package(["*.cu", "*.cpp"], settings='archs = ["80"]')
    assert "[1/3] host.cpp" in project.build_ext("-j1")
    shutil.rmtree(project.root / "build")
    assert "[3/3] host.cpp" in project.build_ext("-j1", CUDABUILD_STAGES="false")


def test_only_time_without_any_slot_counts_as_waiting(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(job_slots, "time", SimpleNamespace(monotonic=lambda: clock.now))

    @contextlib.contextmanager
    def after_five_seconds(rank):
        clock.now += 5
        yield

    own_slots = job_slots.StepSlots(SimpleNamespace(take=after_five_seconds))
    with own_slots.take(), own_slots.take():  # the second waits while the first runs
        clock.now += 100
    clock.now += 100
    with own_slots.take():
        assert own_slots.waited == 10


def test_the_slowest_source_is_not_the_one_that_waited(tmp_path):
    steps = [
        timing.StepTimes(timing.Timed("waited.cu", 0, 10), waited=9),
        timing.StepTimes(timing.Timed("worked.cu", 0, 8)),
    ]
    files.save(tmp_path / timing.TRACE_JSON, timing.as_trace(steps))
    slowest = timing.slowest_in(tmp_path, 2)["sources"]
    assert [(each.name, each.seconds) for each in slowest] == [("worked.cu", 8), ("waited.cu", 1)]


def test_spare_jobs_become_threads(project):
    project.write("k.cu", "")
    project.package(settings='archs = ["80", "90"]')
    note = 'case "$*" in *-MD*) echo "$NVCC_APPEND_FLAGS" > threads;; esac'
    project.write("nvcc", f'#!/bin/sh\n{note}\nexec {NVCC} "$@"\n').chmod(0o755)
    assert compiled_sources(project.build_ext("-j2", CUDABUILD_NVCC="./nvcc")) == ["k.cu"]
    assert (project.root / "threads").read_text().split() == ["--threads=2"]
