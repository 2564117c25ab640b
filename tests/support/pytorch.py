"""Give a scratch project a real PyTorch, or only the files by which we know one."""

import os
import sys

import pytest
from filelock import FileLock

from support import REPOSITORY, tool

SITE = REPOSITORY / os.environ.get("TORCH_SITE", ".tools/torch/site-packages")


def with_torch(project):
    if not SITE.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("torch is missing; see scripts/test")
    project.env |= {"PYTHONPATH": str(SITE), "TORCH_NO_COMPILER_WRAPPER": "1"}
    return project


def with_a_torch_of(project, version, cuda):
    """Its libraries are empty, and it cannot be imported."""
    folder = "../other/site-packages/torch"
    project.write(f"{folder}/__init__.py", "raise SystemExit('torch was imported')")
    project.write(
        f"{folder}/version.py", f"__version__ = {version!r}\ncuda: Optional[str] = {cuda!r}\n"
    )
    for name in ("c10", "torch", "torch_cpu", "torch_python", "c10_cuda", "torch_cuda"):
        project.write(f"{folder}/lib/lib{name}.so", "/* an empty linker script */")
    project.env["PYTHONPATH"] = str(project.root.parent / "other/site-packages")


def python(project, code, **options):
    return project.run(sys.executable, "-c", code, **options)


def python_with_the_oldest_torch(project):
    prefix = REPOSITORY / ".tools/old-torch"
    with FileLock(f"{prefix}.lock"):  # another worker may be filling the folder
        if not prefix.exists():
            packages = ("-c", "conda-forge", "python=3.12", "pytorch-cpu=2.6", "numpy")
            project.run(tool("micromamba"), "create", "-yq", "-p", prefix, *packages)
    return prefix / "bin/python"
