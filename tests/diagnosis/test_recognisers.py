"""A failure gets the same explanation in a pasted log and in a build."""

import io
import re

import pytest
from support import NVCC, engine, kernel
from support.binaries import said
from support.failures import CASES, LOGS, output_of
from support.pytorch import SITE, with_torch

from cudabuild._util.errors import CompileError
from cudabuild.analysis.logs import read_log
from cudabuild.diagnosis import removed_names
from cudabuild.diagnosis.table import SECTIONS, diagnose
from cudabuild.toolchain.toolkit import identify


def test_each_recogniser_has_a_case_and_a_log():
    names = {recogniser.name for section in SECTIONS.values() for recogniser in section}
    assert names == set(CASES) == {path.stem for path in LOGS.iterdir()}


@pytest.mark.parametrize("name", CASES)
def test_a_pasted_log_is_explained(name):
    log = (LOGS / f"{name}.log").read_text()
    advice = diagnose(log)
    assert CASES[name][1] in str(advice)
    as_ci_shows_it = "".join(
        f"2026-01-01T00:00:00Z   \x1b[31m{x}\x1b[0m\r\n" for x in log.splitlines()
    )
    (gap,) = read_log(io.BytesIO(as_ci_shows_it.encode()), "log").unmeasured
    assert gap.failed and gap.reason.endswith(f": {advice.cause}") and gap.fix == advice.fix


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_todays_tools_still_say_what_was_recorded(name):
    assert CASES[name][1] in str(diagnose(output_of(name)))


def test_report_and_doctor_both_explain_a_log(project, capsys):
    log = LOGS / "nvrtc-option.log"
    for command, status in (("report", 2), ("doctor", 1)):
        assert "NVRTC has no option -O3" in " ".join(
            said(capsys, command, log, status=status).split()
        )


@pytest.mark.parametrize(
    "line, words",
    [
        (
            "nvcc fatal   : Unknown option '-Wl,-z,now'",
            r"-Xcompiler=-Wl\,-z\,now, or move it to link-flags",
        ),
        ("nvcc fatal   : Unknown option '-fPIC'", "-Xcompiler=-fPIC"),
        ("nvcc fatal   : 'fast': expected a number", "-Xcompiler=-Ofast"),
        ("nvcc fatal   : Value '-c' is not defined for option 'Werror'", "-Xcompiler=-Werror"),
        ("nvcc fatal   : Value 'gnu++17' is not defined for option 'std'", "write -std=c++17"),
        ("nvcc fatal   : Unknown option '--use-fast-math'", "did you mean --use_fast_math"),
        ("nvcc fatal   : Unknown option '--compress-mode=size'", "too old"),
        ("k.cu:1:10: fatal error: Python.h: No such file or directory", "python3-dev"),
        ("k.cu:1:10: fatal error: 'cudnn.h' file not found", "nvidia-cudnn-cu13"),
        ("k.cu:1:10: fatal error: torch/extension.h: No such file or directory", "torch = true"),
        ("k.cu:1:10: fatal error: glm/glm.hpp: No such file or directory", "git submodule"),
        (
            "ImportError: libpython3.11.so.1.0: cannot open shared object file",
            "needs libpython3.11",
        ),
        ("ImportError: m.so: undefined symbol: __gxx_personality_v0", "use g++"),
        ("ImportError: m.so: undefined symbol: cuLaunchKernel", 'add "cuda" to libraries'),
        ("ImportError: m.so: undefined symbol: _ZN3c104cuda9SetDeviceEi", "PyTorch"),
        ("ImportError: m.so: undefined symbol: __cudaRegisterLinkedBinary_ab_k_cu", "rdc = true"),
        ('k.cu(3): error: identifier "typo" is undefined', "None"),
        (
            "m.so: undefined symbol: _ZN3c106detail14torchCheckFailEPKcS2_jRKSs",
            "remove -D_GLIBCXX_USE_CXX11_ABI=0",
        ),
        (
            'k.cu(9): error: no suitable conversion function from "const at::DeprecatedTypeProperties" to "c10::ScalarType" exists',
            "scalar_type()",
        ),
        ('k.cu(3): error: identifier "THCudaCheck" is undefined', "C10_CUDA_CHECK"),
        ("b.cpp:3:1: error: use of undeclared identifier 'THCCeilDiv'", "at::ceil_div"),
        ('k.cu(3): error: namespace "c10::guts" has no member "to_string"', "std::to_string"),
        ("b.cpp:3:1: error: no member named 'symeig' in 'at::Tensor'", "linalg_eigh"),
        ("b.cpp:3:1: error: 'solve' is not a member of 'mine'", "None"),
        ("b.cpp:1:1: fatal error: THC/THC.h: No such file or directory", "no longer has"),
        ("k.cu:1:1: fatal error: THC/THCAtomics.cuh: No such file or directory", "torch = true"),
        (
            "ptxas k.ptx, line 9; error   : Instruction 'wgmma.fence' not supported on .target 'sm_90'",
            "CUDABUILD_ARCHS=90a;",
        ),
        (
            "ptxas k.ptx, line 9; error   : Feature '.kind::f8f6f4' not supported on .target 'sm_80'",
            "take sm_80 out of archs",
        ),
    ],
)
def test_variants(line, words):
    assert words in str(diagnose(line))


@pytest.mark.slow
def test_what_we_say_that_torch_removed_is_gone_and_its_successor_is_there(project):
    with_torch(project)
    successors = " ".join((removed_names.REMOVED_GLOBALS | removed_names.REMOVED_MEMBERS).values())
    names = [*removed_names.REMOVED_GLOBALS, *removed_names.REMOVED_MEMBERS]
    scopes = {"is_variable": "at::Tensor", "getTHCState": "at::Context"}
    uses = [f"{name}();" for name in removed_names.REMOVED_GLOBALS]
    for name, successor in removed_names.REMOVED_MEMBERS.items():
        namespaces = ("c10", "c10::guts") if successor.startswith("std::") else ("at",)
        uses += [f"{scopes.get(name, namespace)}::{name}();" for namespace in namespaces]
    lines = [
        *(f"#include <{h}>" for h in ("ATen/ATen.h", "ATen/ceil_div.h", "c10/util/C++17.h")),
        *(f"#include <c10/cuda/{h}.h>" for h in ("CUDACachingAllocator", "CUDAException")),
        *(f"using {name};" for name in re.findall(r"\b(?:at|c10)::[\w:]+", successors)),
        *(f"#ifndef {m}\n#error\n#endif" for m in re.findall(r"(?:TORCH|C10)_\w+", successors)),
        *(f"void f{number}() {{ {use} }}" for number, use in enumerate(uses)),
    ]
    project.write("old.cpp", "\n".join(lines))
    folders = (SITE / "torch/include", *identify(NVCC, "g++").include_dirs)
    flags = ("-std=c++20", "-fsyntax-only", *(f"-I{folder}" for folder in folders))
    log = project.run("g++", *flags, "old.cpp", status=1)
    assert log.count(" error: ") == len(uses), log
    assert diagnose(log).cause == f"PyTorch no longer has {', '.join(names)}"
    assert not any((folders[0] / header).exists() for header in removed_names.MOVED_HEADERS)


@pytest.mark.slow
def test_what_we_say_that_cuda_13_removed_is_gone_and_its_successor_is_there(project):
    lines = [
        f"#include <{header}>" for _, header in removed_names.CCCL_SUCCESSORS.values() if header
    ]
    names = (
        name.removesuffix("<>") for name, header in removed_names.CCCL_SUCCESSORS.values() if header
    )
    lines += (f"using {name};" for name in names)
    lines += ("#include <cub/cub.cuh>", "#include <thrust/functional.h>")
    lines += (f"namespace old {{ using {name}; }}" for name in removed_names.CCCL_SUCCESSORS)
    project.write("old.cu", "\n".join(lines))
    log = project.run(NVCC, "-cubin", "old.cu", status=1)
    assert log.count(" error: ") == len(removed_names.CCCL_SUCCESSORS), log
    assert diagnose(log).cause == f"CUDA 13 removed {', '.join(removed_names.CCCL_SUCCESSORS)}"


REDUX = "__global__ void k(int* p) { *p = __reduce_add_sync(~0, *p); }"


@pytest.mark.parametrize(
    "source, env, words",
    [
        (
            kernel(4),
            {"CUDABUILD_NVCC_FLAGS": "-Wall"},
            "-Wall (from CUDABUILD_NVCC_FLAGS) is a flag of the host",
        ),
        (
            REDUX,
            {"TORCH_CUDA_ARCH_LIST": "7.5 8.6"},
            "compiles for sm_80, but not for sm_75 (from TORCH_CUDA_ARCH_LIST)",
        ),
        (REDUX, {"CUDABUILD_ARCHS": "75", "CUDABUILD_STAGES": "0"}, "CUDABUILD_ARCHS=80;"),
        (kernel(4), {"CUDABUILD_ARCHS": "80", "CUDAHOSTCXX": NVCC, "CXX": NVCC}, "CXX is nvcc"),
        ("__global__ void k() { typo(); }", {"CUDABUILD_ARCHS": "75"}, "None"),
    ],
)
def test_a_build_also_knows_where_a_flag_or_an_arch_came_from(project, source, env, words):
    project.write("k.cu", source)
    project.package(settings="")
    with pytest.raises(CompileError):
        engine.build(project, env, listener=(heard := engine.Failures()))
    assert words in str(heard.outcomes[-1].advice)
