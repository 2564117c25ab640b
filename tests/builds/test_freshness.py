"""Speed never buys a stale binary."""

import os
import shutil

import pytest
from support import NVCC, compiled_sources, figures_in_report, kernel, tool

SOURCE = """
    #include "heavy.cuh"
    #include <pybind11/version_for_the_test.h>
    #include "host.h"
    #if __CUDA_ARCH__ >= 900
    #include "hopper.h"
    #else
    #define SIZE 4
    #endif
    __global__ void k(float* p, int n) { heavy<SIZE>(p, n); }
    __device__ int marker[] = {0x4b52414d, SIZE};
    extern "C" int value() { return 1 + HEADER + DEFINE + VARIABLE + OPTIONS + PYBIND; }
"""


def lay_out(project):
    project.write("k.cu", SOURCE)
    project.write("extra.cu", "__global__ void extra() {}")
    project.write(
        "include/host.h", "#define HEADER 10\n#ifndef VARIABLE\n#define VARIABLE 0\n#endif"
    )
    project.write("hopper.h", "#define SIZE 8")
    project.write("flags.txt", "-DOPTIONS=1000")
    project.write("ptxas.txt", "-maxrregcount=128")
    flags = 'nvcc-flags = ["-optf", "flags.txt", "-Xptxas", "-optf=ptxas.txt"]'
    project.package(
        settings='archs = ["90"]',
        extension=f'include-dirs = ["include"]\ndefine-macros = ["DEFINE=100"]\n{flags}',
    )


def fake_pybind11(folder, version):
    """A pybind11 in a new site-packages, as each isolated build has."""
    package = folder / "site-packages/pybind11"
    (package / "include/pybind11").mkdir(parents=True)
    (package / "__init__.py").write_text("def get_include(): return __path__[0] + '/include'")
    (package / "include/pybind11/version_for_the_test.h").write_text(f"#define PYBIND {version}")
    return str(package.parent)


def behaviour(project):
    """The host's answer, the device data of each arch, and the kernel rows."""
    device = [part[0] for part in project.module().read_bytes().split(b"MARK")[1:]]
    return project.call(), device, project.report()["kernels"]


def test_every_kind_of_edit_gives_what_a_clean_build_gives(new_project, tmp_path):
    plain, cached = projects = [new_project("plain"), new_project("cached")]
    cached.env["CUDABUILD_LAUNCHER"] = tool("ccache")
    old_time = (1_000_000_000,) * 2
    env = {"PYTHONPATH": fake_pybind11(tmp_path / "first", 0)}

    def put_back(project):
        os.utime(project.write("hopper.h", "#define SIZE 9"), old_time)

    steps = [
        ("the first build", lay_out, {}, 1111),
        ("a source", lambda p: p.edit("k.cu", "return 1", "return 2"), {}, 1112),
        ("a header", lambda p: p.edit("include/host.h", "10", "20"), {}, 1122),
        ("a device header", lambda p: p.edit("hopper.h", "8", "40"), {}, 1122),
        ("a removed source", lambda p: (p.root / "extra.cu").unlink(), {}, 1122),
        ("a define", lambda p: p.edit("pyproject.toml", "=100", "=200"), {}, 1222),
        ("a flag variable", None, {"NVCC_APPEND_FLAGS": "-DVARIABLE=50"}, 1272),
        ("an options file", lambda p: p.edit("flags.txt", "1000", "2000"), {}, 2272),
        ("ptxas's options file", lambda p: p.edit("ptxas.txt", "128", "32"), {}, 2272),
        ("pybind11", None, {"PYTHONPATH": fake_pybind11(tmp_path / "second", 5)}, 2277),
        ("an old file", put_back, {}, 2277),
        ("a header that hides one", lambda p: p.write("host.h", "#define HEADER 30"), {}, 2287),
        ("the archs", None, {"CUDABUILD_ARCHS": "80 90"}, 2287),
    ]
    previous = None
    for number, (name, change, variables, value) in enumerate(steps):
        env |= variables
        for project in projects:
            if change:
                change(project)
            project.build_ext(**env)
        clean = new_project(f"clean{number}")
        shutil.copytree(
            plain.root,
            clean.root,
            dirs_exist_ok=True,
            ignore=shutil.ignore_patterns("build", "*.so"),
        )
        clean.build_ext(**env)
        expected = behaviour(clean)
        assert expected[0] == value and expected != previous, name
        assert behaviour(plain) == behaviour(cached) == expected, name
        previous = expected


def logging_compilers(project):
    log = project.write("calls.log", "")
    for name, real in (("nvcc", NVCC), ("g++", shutil.which("g++"))):
        project.write(f"bin/{name}", f'#!/bin/sh\necho "$@" >> {log}\nexec {real} "$@"\n').chmod(
            0o755
        )
    project.env |= {"CUDACXX": str(project.root / "bin/nvcc"), "CXX": str(project.root / "bin/g++")}
    return log


def test_exactly_what_must_be_rebuilt(project):
    project.write("k.cu", kernel(4))
    project.write(
        "v.cpp", 'extern "C" int value() {\n#ifdef __OPTIMIZE__\nreturn 1;\n#endif\nreturn 0; }'
    )
    project.package(["*.cu", "*.cpp"])
    log = logging_compilers(project)
    assert compiled_sources(project.build_ext()) == ["k.cu", "v.cpp"]
    assert " -g " not in next(line for line in log.read_text().splitlines() if " v.cpp" in line)
    first = project.report()

    log.write_text("")
    (project.root / "k.cu").touch()
    shutil.rmtree(project.root / "build/cuda-report")
    project.build_ext()
    assert log.read_text() == "" and project.report() == first

    assert "not a release's" in project.build_ext("--cuda-profile=debug")
    assert project.call() == 0 and ".debug_info" in project.run("readelf", "-S", project.module())
    assert not compiled_sources(project.build_ext())
    assert project.call() == 1 and project.report() == first

    assert compiled_sources(project.build_ext(PTXAS_FLAGS="-maxrregcount=64")) == ["k.cu"]
    project.edit("bin/g++", "exec", "exec env")
    assert compiled_sources(project.build_ext(PTXAS_FLAGS="-maxrregcount=64")) == ["k.cu", "v.cpp"]
    project.edit("bin/nvcc", "exec", "exec env")
    assert compiled_sources(project.build_ext(PTXAS_FLAGS="-maxrregcount=64")) == ["k.cu"]


def test_an_edit_during_the_compile_is_not_taken_for_built(project):
    project.write("k.cu", kernel(4))
    project.package()
    edit = (
        'case "$*" in *-MD*) [ -e edited ] || { touch edited; sed -i "s/<4>/<40>/" k.cu; };; esac'
    )
    project.write("nvcc", f'#!/bin/sh\n{NVCC} "$@" || exit\n{edit}\n').chmod(0o755)
    project.build_ext(CUDABUILD_NVCC="./nvcc")
    project.cudabuild("check", "--no-baseline", status=2)
    project.build_ext(CUDABUILD_NVCC="./nvcc")
    assert figures_in_report(project.report()) == project.plain_figures("k.cu")


@pytest.mark.parametrize("launcher", ["env", "ccache"])
def test_a_file_that_only_a_flag_names_is_an_input(project, launcher):
    project.write("k.cu", kernel(4) + 'extern "C" int value() { return SPECS; }')
    project.write("v.cpp", 'extern "C" int host() { return SPECS; }')
    project.package(["*.cu", "*.cpp"], extension='cxx-flags = ["-specs=my.specs"]')
    for number in (1, 2):
        project.write("my.specs", f"*cpp:\n+ -DSPECS={number}\n")
        if number == 2:
            assert "my.specs changed" in project.cudabuild("check", "--no-baseline", status=2)
        project.build_ext(CUDABUILD_LAUNCHER=tool(launcher))
        assert project.call() == project.call("host") == number


def test_a_file_that_a_flag_has_written_is_no_input(project):
    project.write("k.cu", kernel(4))
    for _ in range(2):
        project.compile("k.cu", "-Xcompiler=-fopt-info-all=notes.txt", "-time", "times.csv")
        assert (project.root / "notes.txt").exists()
        project.cudabuild("check", "--no-baseline")


def test_the_longest_compile_starts_first_and_spare_jobs_become_threads(project):
    for name in "ab":
        project.write(f"{name}.cu", f"__global__ void {name}() {{}}")
    project.package(settings='archs = ["80", "90"]')
    slow_b = 'case "$*" in *b.cu*-MD*) sleep 3; echo "$NVCC_APPEND_FLAGS" > threads;; esac'
    project.write("nvcc", f'#!/bin/sh\n{slow_b}\nexec {NVCC} "$@"\n').chmod(0o755)
    project.env["CUDABUILD_NVCC"] = "./nvcc"
    assert "slowest: b.cu" in project.build_ext("-j4")
    assert (project.root / "threads").read_text().split() == ["--threads=2"]
    assert "[1/2] b.cu" in project.build_ext("-j1", "--force")
    assert (project.root / "threads").read_text().split() == []
