"""`cudabuild run`, for builds that we don't own."""

import pytest
from support import CUDA12_BIN, NVCC, figures_in_report, kernel, run_paths, tool

MAKEFILE = """
all: a.o b.o
%.o: %.cu
\t$(NVCC) -arch=sm_80 -fatbin $< -o $@
"""


def test_make(project):
    project.write("a.cu", kernel(40, "a"))
    project.write("b.cu", kernel(4, "b"))
    (project.root / "Makefile").write_text(MAKEFILE)
    make = ("run", "--", "make", "-j2", "NVCC=nvcc")
    project.cudabuild(*make)
    expected = project.plain_figures("a.cu") + project.plain_figures("b.cu")
    assert figures_in_report(project.report()) == expected
    project.cudabuild("baseline")
    assert "compiled nothing" not in project.cudabuild(*make, CUDABUILD_CHECK=1)
    assert figures_in_report(project.report()) == expected
    project.write("b.cu", kernel(40, "b"))
    project.cudabuild(*make, status=1, CUDABUILD_CHECK=1)
    project.cudabuild("run", "--", "sh", "-c", "exit 7", status=7)
    assert "failed with status 7" in project.cudabuild("baseline", status=2)


MAKE = ("run", "--", "make", "a.o", "NVCC=nvcc")


@pytest.fixture
def made(project):
    project.write("a.cu", kernel("SIZE", "a"))
    (project.root / "Makefile").write_text(MAKEFILE.replace("-fatbin", "-DSIZE=4 -fatbin"))
    project.cudabuild(*MAKE)
    project.cudabuild("baseline")
    return project


def test_objects_that_make_keeps_despite_our_variables_cannot_pass(made):
    for name, value in {
        "CUDABUILD_NVCC_FLAGS": "-maxrregcount=32",
        "CUDABUILD_PROFILE": "debug",
        "CUDABUILD_REQUIRE_FLAGS": "-lineinfo",
        "NVCC_APPEND_FLAGS": "-maxrregcount=32",
        "CUDABUILD_NVCC": tool("nvcc", CUDA12_BIN),
    }.items():
        assert "a.cu: the build kept it as compiled with other" in made.cudabuild(
            *MAKE, **{name: value}
        )
        made.cudabuild("check", status=2, saying="rebuild a.o; delete first")
    assert "compiled now: 0; kept from earlier: 1" in made.cudabuild(*MAKE, CUDABUILD_CHECK=1)


def test_an_edited_makefile_outdates_the_objects_that_make_keeps(made):
    made.edit("Makefile", "SIZE=4", "SIZE=40")
    assert "Makefile changed" in made.cudabuild("check", status=2)
    assert "Makefile changed" in made.cudabuild(*MAKE, status=2, CUDABUILD_CHECK=1)
    (made.root / "a.o").unlink()
    made.cudabuild(*MAKE, status=1, CUDABUILD_CHECK=1)


def test_a_makefile_that_the_build_generates_and_removes(made):
    script = "rm a.o; mkdir t; cp Makefile t; make -C t a.o VPATH=.. NVCC=nvcc && rm -r t"
    made.cudabuild("run", "--", "sh", "-c", script, CUDABUILD_CHECK=1)


def test_a_new_policy_outdates_the_report(made):
    made.settings('require-flags = ["-lineinfo"]')
    assert "settings" in made.cudabuild("check", status=2)


def test_a_neighbour_that_was_compiled_unseen_is_judged(made):
    made.write("b.cu", kernel(40, "b"))
    made.cudabuild("run", "--", NVCC, "-arch=sm_80", "-c", "b.cu", saying="compile was not seen")
    made.cudabuild("check", status=1, saying="FAIL: b(")


def test_one_wrapped_call_says_that_it_does_not_gate(project):
    project.write("k.cu", "")
    assert "CUDABUILD_CHECK does nothing here" in project.compile(CUDABUILD_CHECK=1)


def test_an_nvcc_that_it_cannot_see(project):
    project.write("k.cu", kernel(40))
    project.cudabuild("run", "--", NVCC, "-arch=sm_80", "-c", "k.cu", saying="was not seen")
    assert figures_in_report(project.report()) == project.plain_figures("k.cu")
    project.write("k.cu", kernel(4))
    project.cudabuild("check", "--no-baseline", status=2, saying="k.cu changed")


def test_a_source_that_the_build_generates_and_removes_still_counts(project):
    project.write("k.in", kernel(40))
    project.cudabuild(
        "run", "--", "sh", "-c", "cp k.in k.cu && nvcc -arch=sm_80 -c k.cu && rm k.cu"
    )
    assert "new k(float*, int)" in project.cudabuild("baseline")


def test_the_builds_own_ccache_hides_no_compile(project):
    project.write("k.cu", kernel(40))
    for _ in range(2):
        project.run("rm", "-rf", "build", "k.o")
        project.cudabuild("run", "--", tool("ccache"), "nvcc", "-arch=sm_80", "-c", "k.cu")
        assert len(project.report()["kernels"]) == 1


def test_a_cmake_tree_keeps_working_outside(project):
    project.write("k.cu", kernel(40))
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.24)\nproject(x CUDA)\nadd_library(x k.cu)",
    )
    project.cudabuild("run", "--", "cmake", "-B", "out", "-DCMAKE_CUDA_ARCHITECTURES=80")
    assert project.report()["kernels"] == []
    project.cudabuild("run", "--", "cmake", "--build", "out")
    assert figures_in_report(project.report()) == project.plain_figures("k.cu")
    project.write("k.cu", kernel(64))
    assert "spilled" not in project.run("cmake", "--build", "out")
    project.cudabuild("check", "--no-baseline", status=2, saying="k.cu changed")
    project.cudabuild("run", "--", "cmake", "--build", "out", saying="was not seen")
    assert figures_in_report(project.json("report")) == project.plain_figures("k.cu")


def test_meson(project):
    project.write("k.cu", kernel(40))
    project.write(
        "meson.build",
        "project('x', 'cuda')\nstatic_library('x', 'k.cu', cuda_args: ['-arch=sm_80'])",
    )
    project.cudabuild(
        "run", "--", "sh", "-c", "meson setup --buildtype=release out && meson compile -C out"
    )
    assert figures_in_report(project.report()) == project.plain_figures("k.cu")
    assert project.report()["kernels"][0]["source"] == "k.cu"
    project.cudabuild("baseline")
    project.edit("meson.build", "static_library", "message('edited')\nstatic_library")
    assert "meson.build changed" in project.cudabuild("check", status=2)
    project.cudabuild("run", "--", "meson", "compile", "-C", "out", CUDABUILD_CHECK=1)


def test_sources_copied_to_a_new_temporary_folder_each_time(project):
    project.write("k.cu", "__global__ void k() {}")
    script = 'cp k.cu "$(mktemp -d -p ..)" && nvcc -arch=sm_80 -c ../tmp.*/k.cu && rm -r ../tmp.*'
    for _ in range(2):
        project.cudabuild("run", "--", "sh", "-c", script)
    assert project.report()["complete"] and len(project.report()["kernels"]) == 1


@pytest.mark.parametrize(
    "variable", [{"CUDABUILD_PROFILE": "fast"}, {"CUDABUILD_NVCC": "/no/nvcc"}], ids=str
)
def test_a_run_that_cannot_start_outdates_the_report(made, variable):
    made.cudabuild(*MAKE, status=2, saying=next(iter(variable.values())), **variable)
    assert "the build failed" in made.cudabuild("check", status=2)
    made.cudabuild(*MAKE, CUDABUILD_CHECK=1)


def test_a_report_folder_that_lost_a_record_cannot_pass(made):
    made.write("b.cu", kernel(40, "b"))
    made.cudabuild("run", "--", "make", "NVCC=nvcc")
    made.cudabuild("check", status=1)
    records = made.root.glob("build/cuda-report/*/notes/*.json")
    (lost,) = (path for path in records if "b.cu" in path.read_text())
    lost.unlink()
    for command, status in (("check", 1), ("baseline", 2)):
        made.cudabuild(command, status=status, saying=f"lost its record notes/{lost.name}")
    made.cudabuild("run", "--", "make", "NVCC=nvcc", status=1, saying="b(", CUDABUILD_CHECK=1)
    assert "lost" not in made.cudabuild("run", "--", "make", "-B", "NVCC=nvcc")
    assert made.report()["complete"]


def test_the_builds_own_tools_stay_its_own(project):
    project.write("v.cpp", "int f() { return 1; }")
    project.write("k.cu", kernel(4))
    script = """
        ccache g++ -c v.cpp && ccache g++ -c v.cpp && ccache nvcc -arch=sm_80 -fatbin k.cu
        g++ -shared v.o -o v.so -Wl,-rpath,"$CUDA_HOME/lib64" -Wl,-rpath=/mine
        echo "ptxas is $(command -v ptxas); archs $CUDAARCHS and $TORCH_CUDA_ARCH_LIST"
    """
    project.write("mine/ptxas", "").chmod(0o755)
    path = f"{project.root}/mine:{project.env['PATH']}"
    said = project.cudabuild(
        "run", "--", "sh", "-ec", script, PATH=path, CUDABUILD_ARCHS="86 90a+PTX"
    )
    assert f"is {project.root}/mine/ptxas; archs 86-real;90a and 8.6;9.0a+PTX" in said
    assert "asks for 86 90a+PTX, but the build compiled k.cu for sm_80" in said
    assert "cache_hit\t1\n" in project.run("ccache", "--print-stats")
    *toolkits, own = run_paths(project, "v.so")
    assert (
        own == "/mine" and toolkits and not any("cudabuild/toolkits" in path for path in toolkits)
    )
