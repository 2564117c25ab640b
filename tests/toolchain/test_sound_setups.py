"""Set-ups that are sound, though unusual, and facts of the outside world."""

import errno
import re
import shutil

import pytest
from support import CUDA12_BIN, DATA, NVCC, engine, kernel, tool
from support.binaries import answer, said

from cudabuild._util.errors import as_expected
from cudabuild.flags import policy
from cudabuild.flags.command import parse_command
from cudabuild.settings.config import args_from
from cudabuild.settings.loading import load_config
from cudabuild.toolchain.arch_choice import choose_archs, resolve_archs
from cudabuild.toolchain.compatibility import Driver, will_run
from cudabuild.toolchain.toolkit import Compiler

THIRTEEN = Compiler(version="13.0.88", gpu_codes=[75, 80, 110])


def test_condas_toolkit_through_its_targets_folder(project, monkeypatch):
    home = tool("nvcc", ".tools/cuda12/targets/x86_64-linux/bin").removesuffix("/bin/nvcc")
    project.write("k.cu", kernel(4))
    monkeypatch.setenv("CUDA_HOME", home)
    monkeypatch.delenv("CUDACXX", raising=False)
    assert answer(project, "report", "k.cu", "--arch", "80")["toolkit"]["version"].startswith(
        "12.9"
    )


def test_preprocessor_variables_a_draft_standard_and_a_scripts_own_host_compiler(project):
    project.write("elsewhere/a b/value.h", "#define VALUE 7")
    project.write(
        "k.cu",
        '#include <value.h>\nextern "C" int value() { return VALUE + sizeof(TEXT) + __clang__ + (__cplusplus > 201703); }',
    )
    script = project.write("bin/nvcc", f'#!/bin/sh\nexec {NVCC} -ccbin {tool("clang++")} "$@"\n')
    script.chmod(0o755)
    project.package(
        extension='bindings = "none"\ncxx-flags = ["-std=c++2a"]\n'
        'nvcc-flags = ["-std=c++20", "-std=c++2a"]'
    )
    env = {"CPPFLAGS": """-I "elsewhere/a b" -O2 '-DTEXT="a,b"'""", "CUDABUILD_NVCC": str(script)}
    engine.build(project, env, listener=(heard := engine.Failures()))
    assert engine.call(project) == 7 + 4 + 1 + 1
    assert [o.stdout + o.stderr + "".join(o.warnings) for o in heard.outcomes] == ["", ""]


def test_an_option_without_its_value_takes_no_other_word(project, capsys, monkeypatch):
    project.write("k.cu", kernel(4))
    monkeypatch.setenv("CUDABUILD_NVCC_FLAGS", "-w -Xcompiler")
    assert "-Xcompiler ends CUDABUILD_NVCC_FLAGS" in said(capsys, "report", "k.cu", status=2)


def test_archs_as_cmake_and_another_release_spell_them(project):
    assert choose_archs(load_config(), THIRTEEN, environ={"CUDAARCHS": "OFF"}).reason.endswith(
        "major architectures"
    )
    assert list(map(str, resolve_archs("101a", THIRTEEN, ""))) == ["110a"]
    assert list(map(str, resolve_archs("11.0", Compiler(version="12.9", gpu_codes=[101]), ""))) == [
        "101"
    ]
    choice = choose_archs(
        load_config(), THIRTEEN, own_flags=["-arch=sm_80"], environ={"TORCH_CUDA_ARCH_LIST": "9.0"}
    )
    assert "TORCH_CUDA_ARCH_LIST is ignored" in choice.warnings[0]


@pytest.mark.parametrize("name", ["rdc", "noinline", "names"])
def test_a_log_that_went_through_cxxfilt(project, name):
    def rows(path):
        report = answer(project, "report", path)
        every = [*report["kernels"], *report["functions"]]
        return sorted(
            (
                r["name"],
                r["arch"] or "",
                r.get("registers") or 0,
                r["spill_store_bytes"],
                len(r["callees"]),
            )
            for r in every
        )

    for path in (paths := sorted(DATA.glob(f"logs/{name}*13.0.log"))):
        filtered = project.write("filtered.log", project.run("c++filt", stdin=path.read_text()))
        assert rows(filtered) == rows(path), path
    assert paths


@pytest.mark.parametrize(
    "line, env",
    [
        ("-maxrregcount=32 -maxrregcount=64", {}),
        ("-maxrregcount=32 -Xptxas -maxrregcount=64", {}),
        ("-Xptxas -maxrregcount=32,-maxrregcount=48", {"OCG_FLAGS": "-maxrregcount=40"}),
        (
            "-maxrregcount=32",
            {"PTXAS_FLAGS": "-maxrregcount=40", "NVCC_PREPEND_FLAGS": "-maxrregcount=56"},
        ),
    ],
)
def test_the_register_cap_that_wins_is_the_last_in_nvccs_plan(project, line, env):
    plan = project.run(NVCC, *line.split(), "--dryrun", "-cubin", "k.cu", **env)
    command = parse_command(args_from("a test", *line.split()), environ=env)
    assert policy.register_caps(command)[-1].value == re.findall(r"maxrregcount=(\d+)", plan)[-1]


@pytest.mark.parametrize(
    "built, toolkit, gpu, driver, compressed, route",
    [
        ("compute_90", "13.5", 120, "620.10", False, "PTX"),
        ("compute_90", "13.5", 120, "619.10", False, "no"),
        ("sm_80", "12.9", 80, "535.10", False, "machine code"),
        ("sm_80", "12.9", 80, "535.10", True, "no"),
        ("sm_80", "12.9", 80, "550.10", True, "machine code"),
        ("sm_87", "13.1", 87, "595.10", False, "no"),
        ("sm_87", "13.2", 87, "595.10", False, "machine code"),
    ],
)
def test_drivers(built, toolkit, gpu, driver, compressed, route):
    codes = ([], [built]) if "compute" in built else ([built], [])
    assert will_run(*codes, toolkit, gpu, Driver(driver), compressed=compressed).route == route


def test_doctor_sees_compression_in_a_binary(project, capsys):
    project.write("k.cu", kernel(4))
    for mode, status in (("size", 1), ("speed", 0)):
        project.run(
            tool("nvcc", CUDA12_BIN),
            "-arch=sm_80",
            f"--compress-mode={mode}",
            "-fatbin",
            "k.cu",
        )
        output = said(capsys, "doctor", "k.fatbin", "--gpu", "80", "--driver", "535", status=status)
        assert ("needs driver 550" in output) == bool(status)


@pytest.mark.parametrize(
    "code, words",
    [
        (errno.EACCES, "permissions"),
        (errno.EMFILE, "ulimit"),
        (errno.EISDIR, "folder"),
        (errno.EIO, ""),
    ],
)
def test_an_error_of_the_system_gets_its_own_hint(code, words):
    fix = as_expected(OSError(code, "it failed")).fix
    assert words in fix and ("permissions" in fix) == (code == errno.EACCES)


def test_annotations_start_at_the_checkout_wherever_it_is(project, monkeypatch, capsys):
    shutil.copytree(DATA / "format-1/project", inner := project.root / "checkout/python")
    (project.root / "checkout/.git").mkdir()
    project.edit("checkout/python/cuda-baseline.json", "1116", "1000")
    monkeypatch.chdir(inner)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(project.root))
    assert "::error file=python/callee.cu," in said(capsys, "check", "cuda-report", status=1)
