"""Kernels that Python compiles, held against what the driver says of them."""

import glob
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import DATA
from support.jit import record

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not glob.glob("/dev/nvidia[0-9]*"), reason="needs a GPU"),
]

TRITON = """
    import ctypes, json, torch, triton
    import triton.language as tl

    CONFIGS = [triton.Config({"K": k}, num_stages=s) for k, s in ((32, 2), (64, 3), (256, 6))]

    @triton.autotune(CONFIGS, ["n"])
    @triton.jit
    def product(a, b, c, n, K: tl.constexpr):
        tile = tl.arange(0, 64)[:, None] * n + tl.arange(0, K)[None, :]
        total = tl.zeros((64, 64), tl.float32)
        for step in range(0, n, K):
            total += tl.dot(tl.load(a + step + tile), tl.load(b + step + tile).T)
        tl.store(c + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :], total)

    if __name__ == "__main__":
        a, c = torch.randn(64, 4096, device="cuda").half(), torch.empty(64, 64, device="cuda")
        kernel = product[(1,)](a, a, c, 4096)
        driver, function = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(kernel.function)
        registers, blocks = ctypes.c_int(), ctypes.c_int()
        driver.cuFuncGetAttribute(ctypes.byref(registers), 4, function)  # NUM_REGS
        threads, shared = 32 * kernel.metadata.num_warps, kernel.metadata.shared
        driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(ctypes.byref(blocks), function, threads, ctypes.c_size_t(shared))
        json.dump({
            "K": product.best_config.kwargs["K"],
            "registers": registers.value,
            "dynamic_shared_bytes": shared,
            "block_size": threads,
            "blocks_per_sm": blocks.value,
        }, open("driver.json", "w"))
"""
COMPILED = """
    import torch

    @torch.compile
    def block(x, weight):
        return torch.softmax(torch.nn.functional.gelu(x) * weight, -1)

    x = torch.randn(256, 1024, device="cuda", requires_grad=True)
    block(x, torch.randn(1024, device="cuda")).square().sum().backward()
"""
CUPY = """
    import json, cupy

    CODE = '''extern "C" __global__ void reverse(float* p) {
      __shared__ float tile[SIZE];
      tile[threadIdx.x] = p[threadIdx.x];
      __syncthreads();
      p[threadIdx.x] = tile[SIZE - 1 - threadIdx.x];
    }'''
    reverse = cupy.RawKernel(CODE, "reverse", ("-DSIZE=128",))
    squared = cupy.ElementwiseKernel("T x", "T y", "y = x * x", "squared")
    generic = cupy.RawModule(code="template <class T> __global__ void zero(T* p) { *p = 0; }",
                             name_expressions=["zero<float>", "zero<double>"])

    if __name__ == "__main__":
        x = cupy.arange(128, dtype="float32")
        reverse((1,), (128,), (x,))
        generic.get_function("zero<float>")((1,), (1,), (x,))
        assert squared(x)[1] == 126**2
        json.dump({"registers": reverse.num_regs, "shared_bytes": reverse.shared_size_bytes}, open("driver.json", "w"))
"""


@pytest.fixture
def fresh(project):
    for name in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUPY_CACHE_DIR"):
        project.env[name] = str(project.root.parent / name)
    return project


def own_rows(project):
    return [k for k in project.report()["kernels"] if not k["source"].startswith("<")]


def measured_again(project):
    """With the GPU hidden, and nothing cached."""
    for folder in (project.root / "build", *project.root.parent.glob("*_CACHE_DIR")):
        shutil.rmtree(folder)
    project.cudabuild("measure", CUDA_VISIBLE_DEVICES="")
    assert project.report()["complete"], project.report()["unmeasured"]
    return own_rows(project)


def test_an_autotuned_triton_kernel(fresh):
    pytest.importorskip("triton")
    fresh.write("use.py", TRITON)
    record(fresh, "--save-kernels")
    said, rows = json.loads((fresh.root / "driver.json").read_text()), own_rows(fresh)
    (chosen,) = [row for row in rows if row["jit"]["tuning"] == "chosen"]
    assert chosen["variant"].startswith(f"K={said.pop('K')},")
    assert {name: chosen[name] for name in said} == said
    # The largest configuration does not fit, and was not chosen.
    assert [row["blocks_per_sm"] for row in rows].count(0) == 1
    fresh.cudabuild("check", "--no-baseline")
    assert measured_again(fresh) == rows


def test_torch_compile_on_a_cold_and_a_warm_cache(fresh):
    pytest.importorskip("torch")
    del fresh.env["TRITON_CACHE_DIR"]
    fresh.write("use.py", COMPILED)
    record(fresh)
    cold = [row for row in own_rows(fresh) if row["jit"]["tuning"] == "chosen"]
    assert len(cold) >= 2
    assert {row["source"] for row in cold} == {"use.py"}
    cached = fresh.json("report", fresh.env["TORCHINDUCTOR_CACHE_DIR"])["kernels"]
    fields = ("name", "code_hash", "registers", "dynamic_shared_bytes", "block_size")
    in_cache = [[row[field] for field in fields] for row in cached]
    assert all([row[field] for field in fields] in in_cache for row in cold)
    fresh.cudabuild("baseline")
    record(fresh)
    assert [row for row in own_rows(fresh) if row["jit"]["tuning"] == "chosen"] == cold
    fresh.cudabuild("check")


def test_cupy(fresh):
    pytest.importorskip("cupy")
    fresh.write("use.py", CUPY)
    record(fresh, "--save-kernels")
    said, rows = json.loads((fresh.root / "driver.json").read_text()), own_rows(fresh)
    (reverse,) = [row for row in rows if row["name"] == "reverse"]
    assert {name: reverse[name] for name in said} == said
    assert reverse["variant"] == "-DSIZE=128"
    assert len(rows) == 4 < len(fresh.report()["kernels"])
    cached = fresh.json("report", fresh.env["CUPY_CACHE_DIR"])["kernels"]
    assert {row["code_hash"] for row in rows} <= {row["code_hash"] for row in cached}
    record(fresh)
    assert own_rows(fresh) == rows == measured_again(fresh)


def test_a_compiled_model_is_judged_function_by_function(new_project):
    pytest.importorskip("torch")
    runs = {
        "base": ("", "", {}),
        **{f"again{n}": ("", "", {}) for n in range(3)},
        "batch": ("", "", {"BATCH": 16}),
        "cuda_graphs": ("", "", {"MODE": "reduce-overhead"}),
        "harmless": ("functional.silu(", "functional.gelu(", {}),
        "graph_break": ("return self.head", "torch._dynamo.graph_break(); return self.head", {}),
        "fp64": ("x.float()", "x.double()", {}),
    }

    def run(name):
        project, (old, new, variables) = new_project(name), runs[name]
        project.write("use.py", (DATA / "llama.py").read_text().replace(old, new))
        cache = {"TORCHINDUCTOR_CACHE_DIR": project.root.parent / f"{name}-cache"}
        record(project, **variables, **cache, TORCHINDUCTOR_COMPILE_THREADS=2)
        return project

    with ThreadPoolExecutor(len(runs)) as pool:
        projects = dict(zip(runs, pool.map(run, runs), strict=True))
    base, in_double = projects.pop("base"), projects.pop("fp64")
    assert {row["target"] for row in own_rows(base)} == {
        name + suffix for name in ("Llama.forward", "loss_of") for suffix in ("", " (backward)")
    }
    base.cudabuild("baseline")
    for other in (
        ("--baseline", base.root / "cuda-baseline.json"),
        ("--against", base.root / "build/cuda-report"),
    ):
        for name, project in projects.items():
            assert project.json("check", *other, "--strict")["findings"] == [], name
        findings = in_double.json("check", *other, status=1)["findings"]
        assert {f["kind"] for f in findings} == {"fp64"}
        assert {f["target"] for f in findings} == {"Llama.forward", "Llama.forward (backward)"}


def test_torchs_own_trials_are_left_out(fresh):
    pytest.importorskip("torch")
    del fresh.env["TRITON_CACHE_DIR"]
    fresh.write(
        "use.py",
        COMPILED.replace("@torch.compile", '@torch.compile(options={"benchmark_fusion": True})'),
    )
    record(fresh)
    cache = Path(fresh.env["TORCHINDUCTOR_CACHE_DIR"])
    assert any("Placeholder.DESCRIPTIVE_NAME" in path.read_text() for path in cache.rglob("*.py"))
    for rows in (own_rows(fresh), fresh.json("report", cache)["kernels"]):
        assert rows and all("_fused" in row["name"] for row in rows)


@pytest.mark.parametrize("route", ["cpp_wrapper", "AOTInductor"])
def test_kernels_that_cpp_launches(fresh, route):
    pytest.importorskip("torch")
    compiling = {
        "cpp_wrapper": 'torch.compile(Block(), options={"cpp_wrapper": True})(x)',
        "AOTInductor": "torch._inductor.aoti_compile_and_package(torch.export.export(Block(), (x,)))",
    }
    fresh.write(
        "use.py",
        f"""
        import torch
        class Block(torch.nn.Module):
            def forward(self, x):
                return torch.softmax(x.double().exp(), -1)
        x = torch.randn(256, 1024, device="cuda")
        {compiling[route]}
        """,
    )
    fresh.settings('[[tool.cudabuild.limits]]\nkernel = "*"\nforbid = ["fp64"]')
    for _ in ("cold", "warm")[: 2 if route == "cpp_wrapper" else 1]:
        record(fresh)
        assert {row["source"] for row in own_rows(fresh)} == {"use.py"}
        fresh.cudabuild("check", "--no-baseline", status=1, saying="double precision")
