"""Import a built module, and give the warnings of its build."""

import warnings
from collections.abc import Iterable
from importlib import machinery, util
from types import ModuleType

from cudabuild._util.errors import CudabuildError, SpillWarning
from cudabuild.api.loading import loaded
from cudabuild.api.loading.loaded import LoadableModule

_imported: dict[str, ModuleType] = {}  # by version
_FIXES = {
    "PyInit_": "name the functions to expose, or call the source's own module {name}",
    "already registered": "give that class pybind11::module_local(), or restart Python",
    "failed to map segment": "set XDG_CACHE_HOME to a folder that is not mounted with noexec",
}


class ImportFailure(CudabuildError, ImportError):
    """torch raises an ImportError for this too."""


def import_library(library: LoadableModule) -> ModuleType:
    with loaded.opening(library) as path:
        if library.version not in _imported:
            _imported.setdefault(library.version, _import(library.name, library.version, path))
    return _imported[library.version]


def _import(name: str, version: str, path: str) -> ModuleType:
    # pybind11 remembers a module by its whole name, and would give back the last version.
    loader = machinery.ExtensionFileLoader(f"{name}_{version}.{name}", path)
    spec = util.spec_from_file_location(loader.name, path, loader=loader)
    assert spec
    try:
        module = util.module_from_spec(spec)
        module.__name__ = name  # its classes copy this, and pickle finds them by it
        loader.exec_module(module)
    except ImportError as error:
        fix = next((fix for sign, fix in _FIXES.items() if sign in str(error)), "")
        cause = f"{name} was built, but cannot be imported: {error}"
        raise ImportFailure(cause, fix.format(name=name)) from error
    return module


def warn(others: Iterable[str], spills: Iterable[str], *, depth: int) -> None:
    """`depth` is the number of frames from here to the user's call."""
    for kind, messages in ((UserWarning, others), (SpillWarning, spills)):
        for message in messages:
            warnings.warn(message, kind, stacklevel=depth)
