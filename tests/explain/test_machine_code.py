"""diff says whose instructions changed, and how."""

import shutil

import pytest
from support import NVCC, TWO_ARCHS
from support.binaries import answer, said

HEAD = "#include <cstdio>\n#include <cassert>\n__device__ float a[4], b[4];\n"
KERNELS = [
    'namespace { __device__ float hidden[2]; __global__ void one(float* p) { *p = a[1] + hidden[0]; hidden[1] = 2; printf("x"); } }\n',
    "template <int N> __constant__ float w[N];\n__global__ void two(float* p) { *p = b[2] * w<3>[1]; }\n",
    '__constant__ float v[8];\n__global__ void three(float* p) { a[0] = v[5] + 2.0f; printf("y%f", *p); }\n',
]
TAIL = "void launch() { one<<<1, 1>>>(0); }\n"


@pytest.mark.parametrize("flags", [[], ["-rdc=true"]], ids=["whole", "relocatable"])
def test_a_comment_a_move_and_a_new_order_change_no_code(project, flags):
    archs = [*TWO_ARCHS, "-gencode=arch=compute_120,code=sm_120"]
    project.write("k.cu", HEAD + "".join(KERNELS) + TAIL)
    project.write("moved/k.cu", "// a comment\n" + HEAD + "".join(KERNELS[::-1]) + TAIL)
    for folder in (".", "moved"):
        project.run(NVCC, *archs, *flags, "-fatbin", "k.cu", cwd=folder)
    result = answer(project, "diff", "k.fatbin", "moved/k.fatbin")
    assert (result["changes"], result["unchanged"]) == ([], 9)


def test_a_change_that_no_figure_shows(project, capsys):
    project.write("k.cu", HEAD + "".join(KERNELS) + TAIL)
    project.compile()
    said(capsys, "report", "--format", "json", "-o", "old.json")
    shutil.copy(project.root / "k.cu.o", project.root / "old.o")
    assert answer(project, "diff", "old.o", "old.json")["changes"] == []
    project.edit("k.cu", "+ 2.0f", "+ 3.0f")
    project.edit("k.cu", "b[2] *", "a[2] *")
    project.compile()
    changes = answer(project, "diff", "old.json", "build/cuda-report")["changes"]
    assert [(c["kernel"], c["figures"], c["code_changed"]) for c in changes] == [
        ("three(float*)", {}, True),
        ("two(float*)", {}, True),
    ]
    for name, old, new in (("three", ", 2", ", 3"), ("two", "c[0x4][b", "c[0x4][a")):
        lines = said(capsys, "diff", "old.o", "build/cuda-report", "--code", name).splitlines()
        removed, added = ([x for x in lines if x.startswith(f"{mark}  ")] for mark in "-+")
        assert [x.replace(old, new)[1:] for x in removed] == [x[1:] for x in added] != []
    assert "but not its code" in said(
        capsys, "diff", "old.json", "k.cu.o", "--code", "two", status=2
    )
    assert "0 rows changed" in said(capsys, "diff", "old.json", "k.cu.o", "--code", "one")
