import sys
import zipfile

import pytest
from support import Project, tool
from support.pytorch import with_torch


@pytest.mark.parametrize(
    "options",
    [
        "--cmake",
        *(pytest.param(o, marks=pytest.mark.slow) for o in ("", "--torch", "--cmake --torch")),
    ],
)
def test_a_new_project_builds_passes_its_test_and_is_gated(project, options):
    project.cudabuild("new", "my-kernels", *options.split())
    made = Project(project.root / "my-kernels", project.env | {"CUDABUILD_ARCHS": "80"})
    if "--torch" in options:
        with_torch(made)
    made.run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check")
    zipfile.ZipFile(made.module("dist/*.whl")).extractall(made.root / "installed")
    made.run(sys.executable, "-m", "pytest", "../tests", cwd="installed", saying="1 passed")
    made.cudabuild("baseline")
    made.cudabuild("check", saying="passed: 6 rows" if "--torch" in options else "passed: 1 row")
    assert (made.root / "installed/my_kernels/_core.pyi").exists()
    assert made.report()["kernels"][0]["source"] == "csrc/kernels.cu"
    made.edit("csrc/kernels.cu", "256", "128")
    made.cudabuild("check", status=2, saying="csrc/kernels.cu changed")
    workflow = made.root / ".github/workflows/cuda-gate.yml"
    assert (
        not made.run(tool("actionlint", ".tools/lint/bin"), *workflow.parent.iterdir())
        and "cudabuild check" in workflow.read_text()
    )


@pytest.mark.parametrize(
    ("folder", "cause"),
    [
        (".", "pyproject.toml exists"),
        ("in", "cannot name"),
        ("3d", "cannot name"),
        ("a", "src exists"),
    ],
)
def test_it_overwrites_nothing(project, folder, cause):
    project.write("a/src", "mine")
    before = sorted(project.root.rglob("*"))
    project.cudabuild("new", folder, status=2, saying=cause)
    assert sorted(project.root.rglob("*")) == before
