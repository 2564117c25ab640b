"""Triton and CuPy on a machine with no GPU."""

import re
import subprocess
import sys

from support import REPOSITORY
from support.pytorch import SITE, with_torch

CUPY = REPOSITORY / ".tools/cupy/site-packages"

# Triton asks its driver only which GPU to compile for, as long as nothing is launched.
NO_GPU = """
    import os, triton
    from triton.backends.compiler import GPUTarget

    class Driver:
        def get_current_device(self): return 0
        def get_current_stream(self, device): return 0
        def get_current_target(self): return GPUTarget("cuda", int(os.environ.get("GPU", 80)), 32)

    class Array:
        dtype = "float32"
        def data_ptr(self): return 0

    def bench(call, quantiles):
        # The later configuration is the faster one.
        call()
        bench.calls = getattr(bench, "calls", 0) + 1
        return [1 / bench.calls] * 3

    triton.runtime.driver.set_active(Driver())
"""
# With one warp, a BLOCK of 128 fits the registers and one of 16384 spills.
KERNELS = """
    import triton
    import triton.language as tl

    @triton.jit
    def normalise(x, n, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        row = tl.load(x + at)
        tl.store(x + at, row * tl.sum(row) + n)

    def launch(x, block):
        normalise.warmup(x, 3, BLOCK=block, num_warps=1, grid=(1,))
"""
FITS, SPILLS = 128, 16384


def with_triton(project, settings=""):
    with_torch(project).settings(settings)
    project.env["TRITON_CACHE_DIR"] = str(project.root.parent / "triton-cache")
    project.write("no_gpu.py", NO_GPU)
    project.write("pkg/__init__.py", "")
    project.write("pkg/kernels.py", KERNELS)
    project.write(
        "use.py",
        """
        import os
        from no_gpu import Array
        from pkg.kernels import launch
        for block in os.environ.get("BLOCKS", "128").split():
            launch(Array(), int(block))
        """,
    )
    return project


def with_cupy(project):
    project.env |= {"PYTHONPATH": str(CUPY), "CUPY_CACHE_DIR": str(project.root / "cupy-cache")}
    return project


def record(project, *options, script="use.py", **keywords):
    return project.cudabuild("run", *options, "--", sys.executable, script, **keywords)


def by_plain_ptxas(cache, arch="sm_80"):
    """Registers, spill stores and loads of each kernel in Triton's cache, from Triton's ptxas."""
    figures = []
    for ptx in cache.rglob("*.ptx"):
        if f".target {arch}\n" in ptx.read_text():
            # Triton ships two. The newer one is for the PTX that the older one refuses.
            for ptxas in sorted(SITE.glob("triton/backends/nvidia/bin/ptxas*")):
                argv = [ptxas, "-v", "-lineinfo", f"-arch={arch}", ptx, "-o", "/dev/null"]
                if not (log := subprocess.run(argv, capture_output=True, text=True)).returncode:
                    break
            stores, loads, registers = re.search(
                r"(\d+) bytes spill stores, (\d+) bytes spill loads.*Used (\d+)", log.stderr, re.S
            ).groups()
            figures.append((int(registers), int(stores), int(loads)))
    return sorted(figures)


def figures(report, arch="sm_80"):
    rows = (k for k in report["kernels"] if k["arch"] == arch)
    return sorted((k["registers"], k["spill_store_bytes"], k["spill_load_bytes"]) for k in rows)
