"""Build CUDA extensions for Python, report what each kernel costs, and gate CI on spills.

The names in `__all__` are the whole Python interface; every submodule is private.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cudabuild._util.errors import CompileError, CudabuildError, PolicyError, SpillWarning
    from cudabuild.api.inspection import checked_options, inspect_source
    from cudabuild.api.loading.load import load, load_inline
    from cudabuild.api.result import Inspection
    from cudabuild.api.tuning.tune import tune
    from cudabuild.integrations.setuptools.build_ext import BuildExt
    from cudabuild.integrations.setuptools.extension import CudaExtension

__all__ = [
    "BuildExt",
    "CompileError",
    "CudaExtension",
    "CudabuildError",
    "Inspection",
    "PolicyError",
    "SpillWarning",
    "checked_options",
    "inspect_source",
    "load",
    "load_inline",
    "tune",
]

# Loaded on first use: setuptools and scikit-build-core import this package in every build.
_HOMES = {
    "BuildExt": "integrations.setuptools.build_ext",
    "CompileError": "_util.errors",
    "CudaExtension": "integrations.setuptools.extension",
    "CudabuildError": "_util.errors",
    "Inspection": "api.result",
    "PolicyError": "_util.errors",
    "SpillWarning": "_util.errors",
    "load": "api.loading.load",
    "load_inline": "api.loading.load",
    "tune": "api.tuning.tune",
    "checked_options": "api.inspection",
    "inspect_source": "api.inspection",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'cudabuild' has no attribute {name!r}")
    return getattr(import_module(f"cudabuild.{_HOMES[name]}"), name)
