"""Real CuPy, which compiles without a GPU. tests/gpu records and saves its kernels."""

import json
import sys

from support import figures_in_report, kernel
from support.jit import with_cupy

MODULE = """
    import pathlib, cupy
    here = pathlib.Path(__file__).parent
    fast = cupy.RawKernel((here / "k.cu").read_text(), "k", (f"-I{here}",), backend=%r)
"""
MORE = """
template <int N> __device__ void more(float* p, int n) { heavy<8 * N>(p, n); }
#define heavy more
"""
# CuPy writes the entry before it asks a GPU to load it.
FILL_THE_CACHE = """
import contextlib, cupy, kernels
compiler = cupy.cuda.compiler
compiler._get_arch_for_options_for_nvrtc = compiler._get_arch_for_options_for_nvrtc.__wrapped__
with contextlib.suppress(Exception):
    cupy._core.core.compile_with_cache(kernels.fast.code, kernels.fast.options, arch="80", prepend_cupy_headers=False)
"""
SAVED = {
    "compiler": "cupy",
    "source": "kernels.py",
    "module": "kernels",
    "name": "fast",
    "saved_on": [90],
    "launches": [{"variant": "", "arguments": {"jitify": False}}],
}


def saved_project(project, backend):
    with_cupy(project).settings('archs = ["80"]')
    project.write("k.cu", kernel(4))
    project.write("kernels.py", MODULE % backend)
    document = {"format": "cudabuild-kernels", "version": 1, "kernels": [SAVED]}
    project.write("cuda-kernels.json", json.dumps(document))
    return project


def test_a_raw_kernel_is_compiled_from_todays_text_and_its_cache_is_an_input(project):
    saved_project(project, "nvrtc").cudabuild("measure")
    project.cudabuild("baseline")
    project.write("k.cu", kernel(5))
    project.cudabuild("check", status=2, saying="k.cu")
    project.cudabuild("measure")
    project.cudabuild("check")
    # CuPy's own cache would miss this.
    project.write("heavy.cuh", (project.root / "heavy.cuh").read_text() + MORE)
    project.cudabuild("check", status=2, saying="heavy.cuh")
    project.cudabuild("measure")
    project.cudabuild("check", status=1)
    assert project.report()["kernels"][0]["source"] == "kernels.py"

    project.run(sys.executable, "-c", FILL_THE_CACHE)
    cached = project.json("report", "cupy-cache")
    assert figures_in_report(cached) == figures_in_report(project.report())

    (entry,) = project.root.glob("cupy-cache/*.cubin")
    entry.write_bytes(entry.read_bytes()[:-1])
    project.cudabuild("report", "cupy-cache", status=2, saying="cut off or damaged")


def test_a_raw_kernel_gets_none_of_cupys_headers(project):
    own = "__device__ float atomicMax(float* p, float v) { return *p = v; }\n"
    saved_project(project, "nvrtc").write("k.cu", own + kernel(4))
    project.cudabuild("measure")
    project.cudabuild("check", "--no-baseline", saying="passed: 1 row")


def test_the_nvcc_backend_gives_the_figures_of_plain_nvcc_once(project):
    saved_project(project, "nvcc").write("k.cu", kernel(40))
    project.cudabuild("run", "--", "cudabuild", "measure")
    expected = project.plain_figures("k.cu", "-arch=sm_80", "-ftz=true")
    assert figures_in_report(project.report()) == expected
