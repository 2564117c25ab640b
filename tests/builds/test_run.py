"""`cudabuild run`, for builds that we don't own."""

from support import NVCC, figures_in_report, kernel, tool

MAKEFILE = """
all: a.o b.o
%.o: %.cu
\t$(NVCC) -arch=sm_80 -c $< -o $@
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


def test_an_nvcc_that_it_cannot_see(project):
    project.write("k.cu", kernel(40))
    assert "absolute path" in project.cudabuild("run", "--", NVCC, "-c", "k.cu")
    assert "absolute path" in project.cudabuild("check", "--no-baseline", status=2)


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
    project.cudabuild("check", "--no-baseline", status=2)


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


def test_sources_copied_to_a_new_temporary_folder_each_time(project):
    project.write("k.cu", "__global__ void k() {}")
    script = 'cp k.cu "$(mktemp -d -p ..)" && nvcc -arch=sm_80 -c ../tmp.*/k.cu && rm -r ../tmp.*'
    for _ in range(2):
        project.cudabuild("run", "--", "sh", "-c", script)
    assert project.report()["complete"] and len(project.report()["kernels"]) == 1
