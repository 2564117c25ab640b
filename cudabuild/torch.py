"""A stand-in for `torch.utils.cpp_extension`: change the import, and nothing else."""

from functools import cache as _cache
from importlib import import_module as _import
from sys import modules as _modules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudabuild.api.loading.pytorch import load, load_inline
    from cudabuild.integrations.setuptools.pytorch import (
        BuildExtension,
        CppExtension,
        CUDAExtension,
        include_paths,
        library_paths,
    )

    CUDA_HOME: str | None

__all__ = [
    "BuildExtension",
    "CUDAExtension",
    "CppExtension",
    "include_paths",
    "library_paths",
    "load",
    "load_inline",
]

# Loaded on first use, so that `load` does not wait for setuptools.
_SETUP = "integrations.setuptools.pytorch"
_HOMES = dict.fromkeys(__all__, _SETUP) | dict.fromkeys(
    ("load", "load_inline"), "api.loading.pytorch"
)


def __getattr__(name: str) -> object:
    """Any name that is not ours is torch's own. With a ROCm build of torch, every name is."""
    if name.startswith("__"):
        raise AttributeError(f"module 'cudabuild.torch' has no attribute {name!r}")
    pytorch = _import("cudabuild.toolchain.torch")
    if (torch := pytorch.find_torch()) and torch.hip:
        _say_once(f"torch {torch.version} is for ROCm: its own build runs, with no report or gate")
    elif name in _HOMES:
        if _HOMES[name] == _SETUP and "torch" in _modules:
            _import("torch.utils.cpp_extension")  # a setup.py may spell one of its names in full
        return getattr(_import(f"cudabuild.{_HOMES[name]}"), name)
    elif name == "CUDA_HOME":
        return _import(f"cudabuild.{_SETUP}").cuda_home()
    pytorch.require_torch(f"cudabuild.torch.{name}")
    return getattr(_import("torch.utils.cpp_extension"), name)


@_cache
def _say_once(message: str) -> None:
    _import("cudabuild.console.messages").say(message)
