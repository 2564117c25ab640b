from types import SimpleNamespace

import pytest

from cudabuild._util.errors import CudabuildError
from cudabuild.compilers.step import NvccStep
from cudabuild.engine import capacity, pool
from cudabuild.flags.command import Command
from cudabuild.settings.loading import load_config
from cudabuild.toolchain import discovery
from cudabuild.toolchain.arch_choice import choose_archs, resolve_archs
from cudabuild.toolchain.compatibility import Driver, will_run
from cudabuild.toolchain.toolkit import Compiler

pytestmark = pytest.mark.matrix

NVCC_13 = Compiler(version="13.0.88", gpu_codes=[75, 80, 86, 90, 100, 103, 120, 121])


def spelled(archs):
    return " ".join(map(str, archs))


@pytest.mark.parametrize(
    ("value", "archs"),
    [
        (["80", "90a", "120+PTX"], "80 90a 120+PTX"),
        ("12.0;sm_80, 8.6+ptx  90-real", "80 86+PTX 90 120"),
        ([80, 8.6, "80-virtual", "compute_100f"], "80+PTX 86 100f-virtual"),
        ("all-major", "75 80 90 100 120+PTX"),
    ],
)
def test_arch_spellings(value, archs):
    assert spelled(resolve_archs(value, NVCC_13, "archs")) == archs


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("70", "older toolkit"),
        ("130", "newer toolkit"),
        ("80a", "cannot build"),
        ("8", "not a GPU"),
        ([], "names no"),
    ],
)
def test_bad_archs(value, message):
    with pytest.raises(CudabuildError, match=message):
        resolve_archs(value, NVCC_13, "archs")


@pytest.mark.parametrize(
    ("toml", "environ", "own", "archs"),
    [
        ('archs = "80"', {"CUDAARCHS": "90"}, [], "80"),
        ('archs = "80"', {"CUDABUILD_ARCHS": "86"}, ["-arch=sm_90"], "86"),
        ("", {"CUDAARCHS": "90"}, ["-arch=sm_90"], ""),
        ("", {"TORCH_CUDA_ARCH_LIST": "Turing;Blackwell"}, [], "75+PTX 100 103 120 121+PTX"),
        ("", {"CUDAARCHS": "80-real;90", "TORCH_CUDA_ARCH_LIST": "8.6"}, [], "80 90+PTX"),
        ("", {"TORCH_CUDA_ARCH_LIST": "7.5 Hopper", "CUDABUILD_CHECK": "1"}, [], "75 90+PTX"),
        ("", {"CUDABUILD_CHECK": "1"}, [], "103"),
        ("", {}, [], "75 80 90 100 120+PTX"),
    ],
)
def test_where_archs_come_from(project, toml, environ, own, archs):
    project.settings(toml)
    config = load_config(environ=environ)
    choice = choose_archs(
        config, NVCC_13, own_flags=own, baseline_archs=lambda: ["sm_103"], environ=environ
    )
    assert spelled(choice.archs) == archs
    assert all(flag in choice.reason for flag in own)


def test_archs_beside_the_projects_own_flags_are_refused(project):
    project.settings('archs = "80"')
    with pytest.raises(CudabuildError, match="set twice"):
        choose_archs(load_config(), NVCC_13, own_flags=["-arch=sm_90"])


def test_the_order_in_which_nvcc_is_found(project, monkeypatch):
    def program(name):
        path = project.write(name, "#!/bin/sh\n")
        path.chmod(0o755)
        return str(path)

    def found():
        return discovery.find_nvcc(load_config()).path

    wheel = program("site/nvidia/cu13/bin/nvcc")
    monkeypatch.syspath_prepend(project.root / "site")
    monkeypatch.delenv("CUDACXX", raising=False)
    monkeypatch.setenv("PATH", str(project.root / "path"))
    assert found() == wheel
    assert program("path/nvcc") == found()
    monkeypatch.setenv("CUDA_HOME", str(project.root / "home"))
    assert program("home/bin/nvcc") == found()
    project.write("pyproject.toml", '[build-system]\nrequires = ["cudabuild[nvcc]"]')
    assert found() == wheel
    monkeypatch.setenv("CUDACXX", program("named/nvcc"))
    assert found().endswith("named/nvcc")
    monkeypatch.setenv("CUDABUILD_NVCC", "set/nvcc")
    assert program("set/nvcc") == found()


def test_no_nvcc_at_all(project, monkeypatch):
    monkeypatch.setattr(discovery, "_USUAL_FOLDERS", ())
    monkeypatch.setattr("sys.path", [])
    monkeypatch.setenv("PATH", "")
    with pytest.raises(CudabuildError, match=r"(?s)no nvcc was found.*cuda-toolkit\[nvcc"):
        discovery.find_nvcc(load_config())


@pytest.mark.parametrize(
    ("cxx", "program"),
    [("", "g++"), ("clang++ -B /opt/bin", "clang++"), ("env A=1 icecc 'my c++' -m64", "my c++")],
)
def test_the_compiler_within_cxx(monkeypatch, cxx, program):
    monkeypatch.setenv("CXX", cxx)
    assert discovery.cxx_outside_a_build() == program


@pytest.mark.parametrize(
    ("code", "toolkit", "gpu", "driver", "route"),
    [
        ("sm_80", "12.4", 86, "525.60", "machine code"),
        ("sm_86", "12.4", 80, "550", "no"),
        ("sm_80", "13.0", 90, "580.159", "no"),
        ("sm_80", "12.6", 87, "540.4", "no"),
        ("sm_80", "13.0", 87, "580.159", "no"),
        ("sm_80", "13.2", 87, "595.58", "machine code"),
        ("sm_87", "13.2", 89, "595.58", "no"),
        ("sm_89", "13.2", 87, "595.58", "no"),
        ("sm_90", "13.5", 90, "580.159", "machine code"),
        ("sm_90", "13.0", 90, "575.51", "no"),
        ("sm_100a", "13.0", 103, "580", "no"),
        ("sm_100f", "13.0", 103, "580", "machine code"),
        ("compute_100f", "13.0", 120, "580", "no"),
        ("compute_90a", "13.0", 100, "580", "no"),
        ("sm_80 compute_80", "13.0", 120, "580", "PTX"),
        ("compute_90", "13.0", 89, "580", "no"),
        ("compute_80", "12.4", 90, "535.54", "no"),
        ("compute_80", "13.5", 90, "580.159", "no"),
        ("compute_80", "13.4", 90, "615.20", "PTX"),
        ("compute_80", "13.9", 90, "990", "unknown"),
        ("compute_80", "12.4", 90, "580", "PTX"),
    ],
)
def test_compatibility(code, toolkit, gpu, driver, route):
    machine_code, ptx = ([c for c in code.split() if c.startswith(p)] for p in ("sm", "compute"))
    assert will_run(machine_code, ptx, toolkit, gpu, Driver(driver)).route == route


GIB = 1 << 30


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, (16, "CPUs")),
        ({"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, (3, "CPUs")),
        ({"cpu/a/cpu.cfs_quota_us": "400000", "cpu/a/cpu.cfs_period_us": "100000"}, (4, "CPUs")),
        ({"cpu/a/cpu.cfs_quota_us": "-1", "cpu/a/cpu.cfs_period_us": "100000"}, (16, "CPUs")),
        ({"memory.max": str(7 * GIB), "a/memory.max": "max"}, (3, "memory")),
        ({"memory/a/memory.limit_in_bytes": str(GIB)}, (1, "memory")),
    ],
)
def test_a_containers_limits_bound_the_jobs(project, monkeypatch, files, expected):
    monkeypatch.setattr("cudabuild._util.machine._ROOT", project.root)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(16))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=64 * GIB))
    project.write("proc/self/cgroup", "4:memory:/a\n3:cpu:/a\n0::/a/b\n")
    for name, text in files.items():
        project.write(f"sys/fs/cgroup/{name}", text)
    assert capacity.choose_jobs(None, load_config(), 2 * GIB)[:2] == expected


@pytest.mark.parametrize(
    ("option", "gib", "expected"),
    [
        (None, 8, [1, 1, 1, 2, 2]),
        (None, 64, [1, 1, 1, 4, 4]),
        (None, 7, [1] * 5),
        (2, 64, [1] * 5),
        (16, 64, [3] * 5),
    ],
)
def test_the_last_compiles_get_threads_only_if_no_limit_is_passed(
    project, monkeypatch, option, gib, expected
):
    monkeypatch.setattr("cudabuild._util.machine._ROOT", project.root)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(2))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=gib * GIB))
    jobs = capacity.choose_jobs(option, load_config(), 2 * GIB)
    assert pool.threads_for([NvccStep(compiler="nvcc", command=Command())] * 5, jobs) == expected


def test_whoever_runs_the_build_chooses_the_jobs(project, monkeypatch):
    project.settings("jobs = 5")

    def jobs(option=None, **environ):
        with monkeypatch.context() as patch:
            for name, value in environ.items():
                patch.setenv(name, value)
            return capacity.choose_jobs(option, load_config(), GIB).number

    assert [
        jobs(),
        jobs(MAX_JOBS="4"),
        jobs(MAX_JOBS="4", CUDABUILD_JOBS="3"),
        jobs(2, MAX_JOBS="4"),
    ] == [5, 4, 3, 2]
