"""The version matrix: `nox` runs all of it. It needs micromamba and clang."""

import shutil
from pathlib import Path

import nox

WHEELS = "cuda-toolkit[nvcc,cudart,cccl]"
# Each moves some tools to one end of the range that we claim: from conda-forge, from wheels, and
# the environment.
ROWS = {
    "oldest": (
        ["python=3.11", "cuda-nvcc=12.0"],
        [
            *("setuptools==70.1.*", "pybind11==2.12.*", "cmake==3.24.*", "ninja==1.11.*"),
            *(
                "scikit-build-core==0.11.*",
                "cramjam==2.11.*",
                "msgspec==0.19.*",
                "filelock==3.12.*",
                "packaging==23.2",
                "pathspec==0.12.*",
                "psutil==5.9.*",
            ),
        ],
        {},
    ),
    "newest": (["python=3.15"], ["setuptools", "pybind11", "cmake", WHEELS], {}),
    "clang": (
        ["python=3.13"],
        ["setuptools", "cmake", f"{WHEELS}==13.0.*"],
        {"CXX": "clang++", "CC": "clang"},
    ),
}
TOOLS = [
    "pytest",
    "pytest-xdist",
    "hypothesis",
    "build",
    "nvidia-cuda-nvdisasm",
    "pyyaml",
    "playwright",
    "jsonschema",
    "nanobind",
    "numpy",
    "abi3audit",
]


def from_conda_forge(session: nox.Session, command: str, prefix: Path, *packages: str) -> None:
    options = ("--yes", "--quiet", "--prefix", str(prefix), "-c", "conda-forge")
    session.run("micromamba", command, *options, *packages, external=True)


@nox.session(venv_backend="none")
@nox.parametrize("row", [nox.param(name, id=name) for name in ROWS])
def matrix(session: nox.Session, row: str) -> None:
    programs, tools, env = ROWS[row]
    folder = Path(".nox", row).resolve()
    conda, venv, wheelhouse = (folder / name for name in ("conda", "venv", "wheelhouse"))
    shutil.rmtree(folder, ignore_errors=True)
    from_conda_forge(session, "create", conda, *programs)
    session.run(conda / "bin/python", "-m", "venv", venv)
    python, pins = venv / "bin/python", [*tools, "scikit-build-core", "ninja"]
    toolkit = [] if any(WHEELS in pin for pin in pins) else [f"{WHEELS}==13.0.*"]
    # Isolated builds see only this wheelhouse, so they use the row's versions too.
    session.run(python, "-m", "pip", "wheel", "--quiet", "-w", wheelhouse, ".", *pins, *toolkit)
    session.run(python, "-m", "pip", "install", "--quiet", "-f", wheelhouse, ".", *pins, *TOOLS)
    nvcc = next(venv.glob("lib/*/site-packages/nvidia/cu*/bin/nvcc"), conda / "bin/nvcc")
    env = {"CUDACXX": str(nvcc), "WHEELHOUSE": str(wheelhouse), **env}
    # Each msgspec words a schema in its own way.
    tests = ("-m", "matrix", "-k", "not generated_reference")
    session.run(venv / "bin/pytest", "--numprocesses=auto", *tests, *session.posargs, env=env)


@nox.session
def newest_torch(session: nox.Session) -> None:
    """Operators and hooks under the newest torch and its Triton."""
    site = ".tools/newest-torch/site-packages"
    session.install("--no-compile", "--upgrade", "--target", site, "torch")
    tests = (
        "tests/arrays",
        "tests/integrations/jit",
        "tests/integrations/setuptools/test_pytorch.py",
    )
    session.run("scripts/test", *tests, *session.posargs, env={"TORCH_SITE": site}, external=True)


@nox.session
def slow(session: nox.Session) -> None:
    """uv, zig, cuBLAS, build servers, long random walks, and more of CMake's Makefiles."""
    session.run("scripts/tools", external=True)
    from_conda_forge(session, "install", Path(".tools/cuda12").resolve(), "libcublas-dev=12.9")
    cublas = ("--wheel-dir", "wheelhouse", "--no-deps", "nvidia-cublas==13.0.*")
    session.run("python", "-m", "pip", "wheel", "--quiet", *cublas)
    session.install("auditwheel", "patchelf", "cibuildwheel", "ziglang")
    session.run("scripts/test", "-m", "slow", *session.posargs, external=True)
