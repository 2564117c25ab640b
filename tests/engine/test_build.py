import sys

from support import NVCC, compiled_sources, figures_in_report, kernel

ALONE = """
import pathlib, sys
sys.modules["setuptools"] = sys.modules["distutils"] = None
from cudabuild.console import messages
from cudabuild.engine.build import Build
from cudabuild.engine.target import Target, pythons_own_tools
from cudabuild.settings.loading import load_config
from cudabuild.settings.model import Extension

extension = Extension(name="alone", sources=["k.cu", "module.c"], archs="80")
build = Build(load_config(), messages, owner="me", folder=".", workspace=pathlib.Path("work"))
with build.running():
    build.link(Target(extension=extension, module="alone.so", tools=pythons_own_tools()))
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


def test_spare_jobs_become_threads(project):
    project.write("k.cu", "")
    project.package(settings='archs = ["80", "90"]')
    note = 'case "$*" in *-MD*) echo "$NVCC_APPEND_FLAGS" > threads;; esac'
    project.write("nvcc", f'#!/bin/sh\n{note}\nexec {NVCC} "$@"\n').chmod(0o755)
    assert compiled_sources(project.build_ext("-j2", CUDABUILD_NVCC="./nvcc")) == ["k.cu"]
    assert (project.root / "threads").read_text().split() == ["--threads=2"]
