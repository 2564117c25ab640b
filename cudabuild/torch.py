"""A stand-in for `torch.utils.cpp_extension`: change the import, and nothing else."""

from importlib import import_module
from typing import Any

from cudabuild.integrations.setuptools.pytorch import paths as _paths
from cudabuild.integrations.setuptools.pytorch.build_extension import BuildExtension
from cudabuild.integrations.setuptools.pytorch.extensions import CppExtension, CUDAExtension
from cudabuild.integrations.setuptools.pytorch.paths import include_paths, library_paths

__all__ = ["BuildExtension", "CUDAExtension", "CppExtension", "include_paths", "library_paths"]


def __getattr__(name: str) -> Any:
    """CUDA_HOME is looked for on first use. Any other name is torch's own."""
    if name == "CUDA_HOME":
        return globals().setdefault(name, _paths.cuda_home())
    if name.startswith("__"):
        raise AttributeError(name)
    from cudabuild.toolchain.torch import require_torch

    require_torch(f"cudabuild.torch.{name}")
    return getattr(import_module("torch.utils.cpp_extension"), name)
