"""Give a project the extensions of its pyproject.toml, and a build_ext that can build them."""

from pathlib import Path
from typing import Any

from setuptools import Distribution
from setuptools.errors import SetupError

from cudabuild._util.errors import CudabuildError
from cudabuild.integrations.setuptools.extension import CudaExtension, from_table
from cudabuild.settings.loading import declared_extensions


def activate(dist: Distribution, pyproject: Path) -> None:
    try:
        # cffi and Cython make Distributions of their own, outside setup(), in any folder.
        is_the_project = dist.script_name or not dist.ext_modules
        declared = list(map(from_table, declared_extensions(pyproject) if is_the_project else []))
    except CudabuildError as error:
        raise SetupError(f"cudabuild: {error}") from None
    extensions = [*(dist.ext_modules or ()), *declared]
    names = [ext.name for ext in extensions]
    if twice := next((ext.name for ext in declared if names.count(ext.name) > 1), None):
        raise SetupError(f"cudabuild: the extension {twice} is declared twice\n  fix: keep one")
    if any(isinstance(ext, CudaExtension) for ext in extensions):
        dist.ext_modules = extensions
        _mix_into_build_ext(dist)


def _mix_into_build_ext(dist: Distribution) -> None:
    """This hook runs before config files set `cmdclass`, so wait until the class is asked for."""
    look_up = dist.get_command_class

    def get_command_class(command: str) -> Any:
        found = look_up(command)
        if command != "build_ext":
            return found
        from cudabuild.integrations.setuptools.build_ext import with_cuda_support

        dist.cmdclass[command] = with_cuda_support(found)
        return dist.cmdclass[command]

    dist.get_command_class = get_command_class  # type: ignore[method-assign]
