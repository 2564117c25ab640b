"""The version matrix: `nox` runs all of it. Run scripts/tools first, for CUDA 12."""

from pathlib import Path

import nox

CUDA_12 = str(Path(".tools/cuda12").resolve())
WHEELS = "cuda-toolkit[nvcc,cudart,cccl]"
# Each moves some tools to one end of the range that we claim.
ROWS = {
    "oldest": (
        "3.11",
        ["setuptools==70.1.*", "pybind11==2.12.*", "cmake==3.24.*", "ninja==1.11.*"],
        ["scikit-build-core==0.11.*", "msgspec==0.19.*", "filelock==3.12.*", "packaging==23.2"],
        {"CUDACXX": f"{CUDA_12}/bin/nvcc"},
    ),
    "newest": ("3.13", ["setuptools", "pybind11", "cmake", WHEELS], [], {}),
    "clang": (
        "3.12",
        ["setuptools", "cmake", f"{WHEELS}==13.0.*"],
        [],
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
]


@nox.session
@nox.parametrize("python, row", [nox.param(row[0], name, id=name) for name, row in ROWS.items()])
def matrix(session: nox.Session, row: str) -> None:
    _, tools, libraries, env = ROWS[row]
    pins, wheelhouse = [*tools, *libraries, "scikit-build-core"], session.create_tmp()
    toolkit = [] if any(WHEELS in pin for pin in pins) else [f"{WHEELS}==13.0.*"]
    # Isolated builds see only this wheelhouse, so they use the row's versions too.
    session.run(
        "python", "-m", "pip", "wheel", "--quiet", "--wheel-dir", wheelhouse, ".", *pins, *toolkit
    )
    session.install("--find-links", wheelhouse, ".", *pins, *TOOLS)
    wheels_nvcc = next(Path(session.bin).parent.glob("lib/*/site-packages/nvidia/cu*/bin/nvcc"), "")
    env = {"CUDACXX": str(wheels_nvcc), "WHEELHOUSE": str(Path(wheelhouse).resolve()), **env}
    session.run("pytest", "--numprocesses=auto", "-m", "matrix", *session.posargs, env=env)


@nox.session
def slow(session: nox.Session) -> None:
    """uv, `python -m build`, auditwheel and cuBLAS."""
    micromamba = (
        "micromamba",
        "install",
        "--yes",
        "--quiet",
        "--prefix",
        CUDA_12,
        "-c",
        "conda-forge",
    )
    session.run(*micromamba, "libcublas-dev=12.9", external=True)
    session.run(
        "python",
        "-m",
        "pip",
        "wheel",
        "--quiet",
        "--wheel-dir",
        "wheelhouse",
        "--no-deps",
        "nvidia-cublas==13.0.*",
    )
    session.install("auditwheel", "patchelf")
    session.run("scripts/test", "-m", "slow", *session.posargs, external=True)
