"""Build CUDA extensions for Python, report what each kernel costs, and gate CI on spills.

The names in `__all__` are the whole Python interface; every submodule is private.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudabuild.compile.inspection import Inspection, checked_options, inspect_source
    from cudabuild.errors import CompileError, CudabuildError, PolicyError
    from cudabuild.setuptools.build_ext import BuildExt
    from cudabuild.setuptools.extension import CudaExtension

__all__ = [
    "BuildExt",
    "CompileError",
    "CudaExtension",
    "CudabuildError",
    "Inspection",
    "PolicyError",
    "checked_options",
    "inspect_source",
]

# Loaded on first use: setuptools and scikit-build-core import this package in every build.
_HOMES = {
    "BuildExt": "setuptools.build_ext",
    "CompileError": "errors",
    "CudaExtension": "setuptools.extension",
    "CudabuildError": "errors",
    "Inspection": "compile.inspection",
    "PolicyError": "errors",
    "checked_options": "compile.inspection",
    "inspect_source": "compile.inspection",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'cudabuild' has no attribute {name!r}")
    return getattr(import_module(f"cudabuild.{_HOMES[name]}"), name)
