"""The rows of a binary are those that plain nvcc printed when it made that binary."""

import re
import shutil

import pytest
from support import (
    CUDA12_BIN,
    DATA,
    NEWEST_BIN,
    NVCC,
    figures_in_log,
    figures_in_report,
    kernel,
    tool,
)
from support.binaries import answer, said, wheel

FRAME = r"properties for (\S+)\n\s*(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads"


def gencode(*archs):
    return [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs]


def nvcc_of(name):
    folders = {"12": CUDA12_BIN, "newest": NEWEST_BIN}
    return tool("nvcc", folders[name]) if name else NVCC


def built(project, *flags, nvcc=NVCC):
    shutil.copy(DATA / "binaries.cu", project.root)
    return project.run(
        nvcc, "-Xptxas=-v", "-maxrregcount=32", "-w", *flags, "binaries.cu", "-o", "out"
    )


def functions_in_log(log):
    kernels = set(re.findall(r"entry function '(\S+)'", log))
    return sorted((n, *map(int, rest)) for n, *rest in re.findall(FRAME, log) if n not in kernels)


def functions_in_report(report):
    parts = [*report["functions"], *(c for k in report["kernels"] for c in k["callees"])]
    names = ("mangled", "stack_bytes", "spill_store_bytes", "spill_load_bytes")
    return sorted(tuple(part[name] for name in names) for part in parts)


@pytest.mark.parametrize(
    "toolkit, flags",
    [
        ("", gencode(75, 86, "90a", "100f", 120)),
        ("", [*gencode(80, 100), "-rdc=true", "--compress-mode=speed"]),
        ("", [*gencode(90), "--compress-mode=size", "-lineinfo"]),
        ("12", [*gencode(70, "90a"), "-Xfatbin=-compress-all"]),
        ("newest", [*gencode(89, 121), "--compress-mode=size", "-Xfatbin=-concat"]),
    ],
    ids=["archs", "relocatable", "size", "cuda12", "joined"],
)
def test_rows_equal_what_ptxas_printed(project, toolkit, flags):
    log = built(project, *flags, "-fatbin", nvcc=nvcc_of(toolkit))
    report = answer(project, "report", "out")
    assert figures_in_report(report) == figures_in_log(log)
    assert functions_in_report(report) == functions_in_log(log)
    assert any(stores for *_, stores, _ in functions_in_log(log)), "the callee must spill"
    assert {k["launch_bounds"] for k in report["kernels"]} == {0, 1024}
    release = re.search(r"release (\S+),", project.run(nvcc_of(toolkit), "--version"))[1]
    assert {k["toolkit"] for k in report["kernels"]} == {release}
    listed = project.run(tool("cuobjdump", *site_bins()), "-lelf", "out")
    assert len(report["objects"][0]["archs"]) == listed.count("ELF file")


def site_bins():
    from cudabuild._util.paths import installed

    return [path.parent for path in installed("nvidia/cu*/bin/cuobjdump")]


def test_instructions_of_eight_bytes(project):
    project.write("k.cu", kernel(40))
    flags = ("-arch=sm_60", "-w", "-Xptxas=-v", "-cubin", "k.cu", "-o", "out")
    log = project.run(nvcc_of("12"), *flags)
    assert figures_in_report(answer(project, "report", "out")) == figures_in_log(log)


def test_a_device_link_has_nvlinks_figures_and_ptxass_spills(project):
    log = built(
        project, *gencode(90, 100), "-rdc=true", "-Xnvlink=-v", "-shared", "-Xcompiler=-fPIC"
    )
    wheel(project.root / "a.whl", {"a.so": (project.root / "out").read_bytes()})
    report = answer(project, "report", "a.whl")
    finals = re.findall(r"for '(\S+)': \(target: (\w+)\)\n.*used (\d+) reg.* (\d+) stack", log)
    rows = report["kernels"]
    assert sorted(
        (k["mangled"], k["arch"], str(k["registers"]), str(k["stack_bytes"])) for k in rows
    ) == sorted(finals)
    assert [(*row[:2], *row[4:]) for row in figures_in_report(report)] == [
        (*row[:2], *row[4:]) for row in figures_in_log(log)
    ]
    # The link leaves out the copy of the callee that nothing calls.
    assert functions_in_report(report) == [
        f for f in functions_in_log(log) if f[0] != "_Z6calleePfi"
    ]
    assert {k["name"] for k in rows if k["unknown_stack"]} == {"recurses(int*)"}


def test_a_call_through_a_pointer_has_ptxass_stack(project):
    project.write(
        "k.cu",
        """__device__ void f(float* p, int n) {
          float a[64]; for (int i = 0; i < n; ++i) a[i & 63] = p[i]; *p = a[n & 63]; }
        __device__ void g(float* p, int n) { *p = n; }
        __device__ void (*table[2])(float*, int) = {f, g};
        __global__ void k(float* p, int n) { table[n & 1](p, n); }
        __global__ void own(float* p, int n) {
          int a[9]; for (int i = 0; i < n; ++i) a[i % 9] = p[i]; table[n & 1](p, a[n % 9]); }""",
    )
    log = project.run(NVCC, *gencode(75, 90, 120), "-Xptxas=-v", "-fatbin", "k.cu", "-o", "out")
    report = answer(project, "report", "out")
    assert figures_in_report(report) == figures_in_log(log)
    assert functions_in_report(report) == functions_in_log(log)
    totals = sorted(map(int, re.findall(r"(\d+) bytes cumulative", log)))
    assert sorted(k["cumulative_stack_bytes"] for k in report["kernels"]) == totals


def test_namesakes_of_one_call_keep_their_own_code(project):
    for number, name in enumerate("abc", 2):
        project.write(
            f"{name}.cu",
            f"static __global__ void k(int* p) {{ *p = {number}; }} void {name}() {{ k<<<1, 1>>>(0); }}",
        )
    flags = "-arch=sm_90", "-Xcompiler=-fPIC"
    project.run(NVCC, *flags, "-c", "a.cu", "b.cu", "c.cu")
    alone = {f"{name}.cu": answer(project, "report", f"{name}.o") for name in "ab"}
    project.cudabuild("nvcc", *flags, "-shared", "c.o", "b.cu", "a.cu")
    hashes = {k["source"]: k["code_hash"] for k in project.json("report")["kernels"]}
    assert hashes.items() >= {(s, r["kernels"][0]["code_hash"]) for s, r in alone.items()}
    assert hashes["a.cu"] != hashes["b.cu"]


def test_a_relocatable_build_passes_against_its_own_module(project):
    shared = kernel(40).replace("__global__", "template <int> __global__")
    project.write("a.cu", shared + "void a() { k<1><<<1, 1>>>(0, 0); }")
    project.write(
        "b.cu",
        shared
        + """__global__ void TIGHT idle(float* p, int n) { heavy<40>(p, n); }
        __device__ __noinline__ void leaf(float* p) { *p = 1; }
        __device__ __noinline__ void mid(float* p) { float x = p[1]; leaf(p); p[2] = x * *p; }
        __global__ void c(float* p) { mid(p); }
        void b() { k<1><<<1, 1>>>(0, 0), c<<<1, 1>>>(0); }""",
    )
    project.cudabuild(
        "nvcc", "-arch=sm_90", "-rdc=true", "-shared", "-Xcompiler=-fPIC", "a.cu", "b.cu"
    )
    project.cudabuild("check", "--against", "a.out")

    def shipped(report):
        rows = (*report["kernels"], *report["functions"])
        return sorted((r["name"], r["code_hash"]) for r in rows if not r["discarded"])

    assert shipped(project.json("report")) == shipped(answer(project, "report", "a.out"))


def test_tile_kernels_of_a_build_have_rows(project):
    tool("tileiras", NEWEST_BIN)
    project.env["CUDACXX"] = nvcc_of("newest")
    project.write(
        "k.cu",
        """#include <cuda_tile.h>
        namespace ct = cuda::tiles;
        __tile_global__ void tiled(float* p) {
          auto at = p + ct::iota<ct::tile<int, ct::shape<128>>>(); ct::store(at, ct::load(at) * 2.f); }
        __global__ void plain(float* p) { *p = 1; }""",
    )
    project.cudabuild("nvcc", "-std=c++20", "--enable-tile", "-arch=sm_90", "-c", "k.cu")
    usage = project.run(tool("cuobjdump", *site_bins()), "-res-usage", "k.o")
    rows = [(k["mangled"], str(k["registers"])) for k in project.json("report")["kernels"]]
    assert sorted(rows) == re.findall(r"Function (\w+):\s+REG:(\d+)", usage) and len(rows) == 2
    project.cudabuild("check", "--no-baseline")


def test_link_time_optimisation(project):
    log = built(
        project,
        "-arch=sm_80",
        "-dlto",
        "-rdc=true",
        "-shared",
        "-Xcompiler=-fPIC",
        nvcc=nvcc_of("12"),
    )
    assert figures_in_report(answer(project, "report", "out")) == figures_in_log(log) != []


@pytest.mark.parametrize(
    "toolkit, flags, cause",
    [
        ("", ["-gencode=arch=compute_80,code=compute_80"], "PTX only"),
        ("", ["-gencode=arch=compute_80,code=lto_80", "-rdc=true"], "never linked"),
        ("", ["-arch=sm_80", "-G"], "optimisation was turned off"),
        ("", ["-arch=sm_80", "-Ofc=min"], "optimisation was turned off"),
        ("12", ["-arch=sm_80", "-G"], "optimisation was turned off"),
        ("12", ["-arch=sm_80", "-Xptxas=-O1"], "optimisation was turned off"),
    ],
)
def test_a_binary_without_figures_cannot_be_judged(project, capsys, toolkit, flags, cause):
    project.write("k.cu", kernel(4))
    project.run(nvcc_of(toolkit), *flags, "-fatbin", "k.cu", "-o", "out")
    assert cause in said(capsys, "check", "out", "--no-baseline", status=2)


def test_no_mark_of_an_old_ptxas_is_not_no_spill(project, capsys):
    ptxas = tool("ptxas", ".tools/old-ptxas/nvidia/cuda_nvcc/bin")
    for size, name in ((40, "spilling"), (4, "clean")):
        project.write("k.cu", kernel(size))
        project.run(nvcc_of("12"), "-arch=sm_80", "-ptx", "k.cu")
        project.edit("k.ptx", ".version 8.8", ".version 8.4")
        project.run(ptxas, "-arch=sm_80", "k.ptx", "-o", name)
    assert "how much of that is spills" in said(
        capsys, "check", "spilling", "--no-baseline", status=2
    )
    assert "passed" in said(capsys, "check", "clean", "--no-baseline")
