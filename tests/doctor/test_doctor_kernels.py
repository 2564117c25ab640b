"""What doctor says of each kernel and each library."""

import subprocess

import pytest
from support import NVCC
from support.binaries import answer, said, wheel

from cudabuild.doctor import checks as doctor

SOURCES = {
    "both": """
        __global__ void everywhere(float* p) { *p = 1; }
        template <int N> __global__ void hopper(float* p) {
        #if __CUDA_ARCH__ >= 900
          *p = N;
        #endif
        }
        template __global__ void hopper<1>(float*);
        template __global__ void hopper<2>(float*);
    """,
    "plain": "__global__ void plain(float* p) { *p = 2; }",
}
SM_80, SM_90 = (f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 90))
BUILDS = {
    "both": ("both", SM_80, SM_90, "-gencode=arch=compute_90,code=compute_90"),
    "no PTX": ("plain", SM_80, SM_90),
    "80": ("plain", SM_80),
    "90a": ("plain", "-gencode=arch=compute_90a,code=sm_90a"),
    "80+PTX": ("both", "-arch=sm_80"),
    "PTX": ("plain", "-arch=compute_80"),
}


@pytest.fixture(scope="module")
def fatbins(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("fatbins"), {}
    for name, (source, *flags) in BUILDS.items():
        (folder / "k.cu").write_text(SOURCES[source])
        subprocess.run([NVCC, *flags, "-fatbin", "k.cu"], cwd=folder, check=True)
        made[name] = (folder / "k.fatbin").read_bytes()
    return made


@pytest.fixture
def ask(project, fatbins, monkeypatch):
    """Of a wheel with these libraries, each made of some of the builds."""
    monkeypatch.setattr(doctor, "toolchain_checks", lambda *_: [])  # it would compile each time

    def ask(libraries, gpus, status):
        members = {name: b"".join(map(fatbins.get, parts)) for name, parts in libraries.items()}
        wheel(project.root / "p.whl", members)
        found = answer(project, "doctor", "p.whl", "--gpu", gpus, "--driver", "580", status=status)
        table = {f["family"]: [*map(list, f["gpus"].values())] for f in found["families"]}
        return table, [
            (c["status"], c["message"]) for c in found["checks"] if c["topic"] == "build"
        ]

    return ask


def test_each_kernel_gets_the_code_of_its_own_object(ask, capsys):
    table, checks = ask({"m.so": ["both", "no PTX"]}, "7.5,8.6,9.0,12.0", 1)
    assert table == {
        "everywhere": [["nothing"], ["machine code"], ["machine code"], ["PTX"]],
        "hopper": [["nothing"], ["stub"], ["machine code"], ["PTX"]],
        "plain": [["nothing"], ["machine code"], ["machine code"], ["nothing"]],
    }
    assert checks[-1][0] == "problem" and "(1 kernel: plain) does not run" in checks[-1][1]
    text = " ".join(said(capsys, "doctor", "p.whl", status=2).split())
    assert "8.0 9.0 kernels family code code 1 everywhere stub code 2 hopper" in text


def test_a_stub_is_never_ok_unless_a_limit_says_where_it_belongs(ask, project):
    [(status, message)] = ask({"m.so": ["both"]}, "8.0", 2)[1]
    assert status == "unknown" and "(2 kernels: hopper) is a stub on sm_80" in message
    project.settings('gpus = ["8.0"]')
    ask({"m.so": ["both"]}, "8.0", 1)
    answer(project, "doctor", "p.whl", status=1)
    project.settings('gpus = ["8.0"]\nlimits = [{kernel = "hopper<*>", gpus = [9.0]}]')
    ask({"m.so": ["both"]}, "8.0", 0)


def test_ptx_is_as_empty_as_the_machine_code_that_was_made_from_it(ask):
    table, checks = ask({"m.so": ["80+PTX", "PTX"]}, "9.0", 0)
    assert table == {
        "everywhere": [["PTX"]],
        "hopper": [["stub"]],
        "(kernels without machine code)": [["PTX"]],
    }
    assert checks[-1][0] == "warning" and "hopper) is a stub on every arch" in checks[-1][1]


def test_a_library_may_lack_a_gpu_only_if_another_has_its_kernels(ask):
    twins = {"ampere/m.so": ["80"], "hopper/m.so": ["90a"]}
    checks = ask(twins, "8.0,9.0", 0)[1]
    assert [(status, message.partition(":")[0]) for status, message in checks] == [
        ("ok", "ampere/m.so"),
        ("info", "hopper/m.so"),
        ("info", "ampere/m.so"),
        ("ok", "hopper/m.so"),
    ]
    ask(twins, "10.0", 1)
    ask({"a.so": ["80"], "b.so": ["both"]}, "9.0", 1)
