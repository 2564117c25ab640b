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
from support.binaries import answer, said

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
    report = answer(project, "report", "out")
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
