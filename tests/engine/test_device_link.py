"""Separate compilation and LTO, in both front ends."""

import re

import pytest
from support import NVCC, TWO_ARCHS, figures_in_report, kernel
from support.cmake import HEAD, MAKE_IN_THE_MATRIX, build, configure

CALLER = """
    __device__ void callee(float* p, int n);
    __global__ void caller(float* p, int n) { __shared__ float s[8]; s[n] = *p; __syncthreads(); callee(p + int(s[0]), n); }
    extern "C" int value() { return 1; }
"""
CALLEE = '#include "heavy.cuh"\n__device__ void callee(float* p, int n) { heavy<SIZE>(p, n); }'


def nvlinks_figures(project, *flags):
    project.run(NVCC, *TWO_ARCHS, *flags, "-dc", "caller.cu", "callee.cu")
    link = [
        NVCC,
        *TWO_ARCHS,
        f"-L{NVCC.removesuffix('bin/nvcc')}lib",
        "-dlink",
        "caller.o",
        "callee.o",
        "-Xnvlink",
        "-v",
    ]
    found = re.findall(r"used (\d+) registers.* (\d+) stack.*target: (\w+)", project.run(*link))
    return sorted((arch, int(registers), int(stack)) for registers, stack, arch in found)


def linked(report):
    return [(k["arch"], k["registers"], k["stack_bytes"]) for k in report["kernels"]]


@pytest.mark.matrix
def test_rdc_in_setuptools(project):
    project.write("caller.cu", CALLER)
    project.write("callee.cu", CALLEE)
    project.package(
        settings='archs = ["80", "90"]\nnvcc-flags = ["-DSIZE=40"]', extension="rdc = true"
    )
    project.build_ext()
    assert project.call() == 1
    assert linked(project.report()) == nvlinks_figures(project, "-DSIZE=40")
    assert [(k["shared_bytes"], k["registers"] > 64) for k in project.report()["kernels"]] == [
        (32, True)
    ] * 2
    assert [(f["name"], f["arch"]) for f in project.report()["functions"]] == [
        ("callee(float*, int)", "sm_80"),
        ("callee(float*, int)", "sm_90"),
    ]
    project.cudabuild("baseline")
    project.edit("pyproject.toml", "rdc = true", 'nvcc-flags = ["-rdc=true", "-maxrregcount=32"]')
    assert "FAIL: callee(float*, int) (callee.cu, sm_90)" in project.build_ext(
        "--cuda-check", status=1
    )
    assert project.call() == 1


@pytest.mark.parametrize("generator", ["Ninja Multi-Config", MAKE_IN_THE_MATRIX[1]])
def test_raw_rdc_in_a_static_library_with_its_own_archs(project, generator):
    project.settings('archs = ["86"]\nnvcc-flags = ["-DSIZE=40"]')
    project.write("caller.cu", CALLER)
    project.write("callee.cu", CALLEE)
    project.write(
        "use.cpp", 'extern "C" int value();\nextern "C" int twice() { return 2 * value(); }'
    )
    script = """cudabuild_enable_cuda()
add_library(parts STATIC caller.cu callee.cu)
set_target_properties(parts PROPERTIES POSITION_INDEPENDENT_CODE ON CUDA_ARCHITECTURES "80-real;90-real")
target_compile_options(parts PRIVATE -rdc=true)
cudabuild_instrument(parts)
cudabuild_add_module(m use.cpp)
target_link_libraries(m PRIVATE parts)
"""
    project.write("CMakeLists.txt", HEAD + script)
    configure(project, generator=generator)
    build(project, "cuda-baseline")
    assert project.call("twice", project.module("out/**/m*.so")) == 2
    assert linked(project.report()) == nvlinks_figures(project, "-DSIZE=40")
    assert "FAIL: callee" in build(
        project, "cuda-check", status="fails", CUDABUILD_NVCC_FLAGS="-maxrregcount=32"
    )


@pytest.mark.matrix
@pytest.mark.parametrize("front_end", ["setuptools", "cmake"])
def test_lto_figures_come_from_the_link(project, front_end):
    project.write(
        "a.cu", 'extern "C" int value() { return 1; }\n__global__ void first(int* p) { *p = 1; }'
    )
    project.write("k.cu", kernel(40))
    project.package(settings='archs = ["80", "90"]', extension="lto = true")
    project.write(
        "CMakeLists.txt",
        HEAD + "cudabuild_enable_cuda()\ncudabuild_add_module(_core LTO a.cu k.cu)",
    )
    if front_end == "cmake":
        configure(project)
        build(project)
    else:
        project.build_ext()
    report = project.report()
    assert project.call(module=project.module("[op]*/_core*.so")) == 1 and report["complete"]
    assert [k["source"] for k in report["kernels"]] == ["a.cu", "a.cu", "k.cu", "k.cu"]
    # With nothing to inline across files, LTO makes the same code as a whole-program compile.
    assert figures_in_report(report)[:2] == project.plain_figures("k.cu", *TWO_ARCHS)


def test_a_prebuilt_relocatable_library_in_setuptools(project):
    project.write("caller.cu", CALLER)
    project.write("callee.cu", CALLEE)
    project.run(
        NVCC,
        *TWO_ARCHS,
        "-DSIZE=4",
        "-Xcompiler=-fPIC",
        "-rdc=true",
        "-lib",
        "caller.cu",
        "callee.cu",
        "-o",
        "libparts.a",
    )
    project.write(
        "use.cpp", 'extern "C" int value();\nextern "C" int twice() { return 2 * value(); }'
    )
    project.package(
        ["use.cpp"], extension='rdc = true\nlibraries = ["parts"]\nlibrary-dirs = ["."]'
    )
    project.build_ext()
    assert project.call("twice") == 2
