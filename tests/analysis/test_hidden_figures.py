"""Figures that the compiler's lines leave out, or give in a way that misleads."""

import re
import shutil

import pytest
from support import NVCC, kernel

INTO_SHARED = r"""
    #include "heavy.cuh"
    __global__ void __launch_bounds__(256, 8) k(float* p, int n) {
      asm volatile(".pragma \"enable_smem_spilling\";");
      heavy<12>(p, n);
    }
"""
RECURSIVE = """
    __device__ __noinline__ int f(int* p, int n) { return n < 2 ? n : f(p, n - 1) * f(p, p[n]); }
    __global__ void k(int* p) { *p = f(p, *p); }
    void launch(int* p) { k<<<1, 1>>>(p); }
"""
CALLER = "__device__ void f(float*, int);\n__global__ void k(float* p, int n) { f(p, n); }\nvoid go() { k<<<1, 1>>>(0, 0); }"
CALLEE = "__device__ void f(float* p, int n) { __shared__ float s[1024]; s[n] = *p; __syncthreads(); *p = s[0]; }"


def limit(project, line):
    project.settings(f'[[tool.cudabuild.limits]]\nkernel = "k"\n{line}')


def test_spills_into_shared_memory(project):
    project.write("k.cu", INTO_SHARED)
    ((*_, stores, _, shared),) = project.plain_figures("k.cu", "-arch=sm_90")
    assert stores == 0 < shared
    project.compile("k.cu", "-arch=sm_90", saying=f"spills {shared} bytes into shared memory")
    limit(project, "max-spill-bytes = 0")
    project.cudabuild("check", "--no-baseline", status=1, saying=f"shared memory {shared} breaks")
    project.compile("k.cu", "-arch=sm_90", "-Xfatbin=-compress-all")
    project.cudabuild("check", "--no-baseline", status=1, saying=f"shared memory {shared} breaks")


@pytest.mark.parametrize("flags", [["-rdc=true", "-dlink"], ["-fatbin"]], ids=["rdc", "whole"])
def test_recursion_has_no_stack_bound(project, flags):
    project.write("k.cu", RECURSIVE)
    limit(project, "max-stack-bytes = 4096")
    project.cudabuild("nvcc", "-arch=sm_80", *flags, "k.cu")
    project.cudabuild("check", "--no-baseline", status=2, saying="its stack has no bound")


def test_a_callees_shared_memory_is_exact_on_every_arch(project):
    project.write("caller.cu", CALLER)
    project.write("callee.cu", CALLEE)
    limit(project, "max-shared-bytes = 4000")
    archs = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in ("80", "90a", "100")]
    project.cudabuild("nvcc", *archs, "-rdc=true", "-dlink", "caller.cu", "callee.cu")
    assert [k["shared_bytes"] for k in project.json("report")["kernels"]] == [4096] * 3
    project.cudabuild("check", "--no-baseline", status=1, saying="(caller.cu, sm_100)")


def test_a_call_that_compiles_and_links_gives_the_rows_of_two_calls(project):
    """The link drops the original of a function that ptxas has cloned."""
    callee = CALLEE.replace("__device__", "__device__ __noinline__")
    project.write("k.cu", callee + CALLER + "int main() { go(); }")
    project.cudabuild("nvcc", "-arch=sm_90", "-dc", "k.cu")
    project.cudabuild("nvcc", "-arch=sm_90", "k.o")
    in_two = project.json("report")
    assert [function["discarded"] for function in in_two["functions"]] == [True, False]
    shutil.rmtree(project.root / "build")
    project.cudabuild("nvcc", "-arch=sm_90", "-rdc=true", "k.cu")
    in_one = project.json("report")
    assert (in_one["kernels"], in_one["functions"]) == (in_two["kernels"], in_two["functions"])


def test_a_kernel_that_the_device_link_discards_breaks_no_limit(project):
    project.write(
        "k.cu", kernel(4) + CALLER.replace(" k", " other") + CALLEE + "int main() { go(); }"
    )
    limit(project, "max-registers = 64")
    link = ("-arch=sm_80", "-rdc=true", "k.cu")
    assert re.findall(
        r"properties for '(\w+)'", project.run(NVCC, *link, "-dlink", "-Xnvlink=-v")
    ) == ["_Z5otherPfi"]
    project.cudabuild("nvcc", *link, "-dlink")
    project.cudabuild("check", "--no-baseline")
    assert [k["discarded"] for k in project.json("report")["kernels"]] == [True, False]
