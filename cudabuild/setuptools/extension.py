"""CudaExtension."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import setuptools

from cudabuild.errors import CudabuildError
from cudabuild.settings.model import Extension


class CudaExtension(setuptools.Extension):
    """A setuptools Extension whose sources may be `.cu` files and globs.

    `extra_compile_args` is a list like `cxx_flags`, or PyTorch's {"cxx": [...], "nvcc": [...]}.
    """

    _cudabuild = True

    def __init__(
        self,
        name: str,
        sources: Iterable[str | os.PathLike[str]],
        *args: Any,
        nvcc_flags: Sequence[str] = (),
        cxx_flags: Sequence[str] = (),
        archs: str | int | float | Sequence[str | int | float] | None = None,
        rdc: bool = False,
        lto: bool = False,
        **kwargs: Any,
    ) -> None:
        listed = [sources] if isinstance(sources, str | os.PathLike) else sources
        super().__init__(name, [os.fspath(source) for source in listed], *args, **kwargs)
        self.nvcc_flags = nvcc_flags if isinstance(nvcc_flags, str) else list(nvcc_flags)
        self.cxx_flags = cxx_flags if isinstance(cxx_flags, str) else list(cxx_flags)
        self.archs = archs
        self.rdc = rdc
        self.lto = lto


def from_table(table: Extension) -> CudaExtension:
    macros = (macro.partition("=") for macro in table.macros)
    return CudaExtension(
        table.name,
        table.sources,
        include_dirs=list(table.include_dirs),
        define_macros=[(name, value if equals else None) for name, equals, value in macros],
        libraries=list(table.libraries),
        library_dirs=list(table.library_dirs),
        nvcc_flags=table.nvcc_flags,
        cxx_flags=table.cxx_flags,
        archs=table.archs,
        rdc=table.rdc,
        lto=table.lto,
    )


def to_table(ext: CudaExtension, compiler: Any = None) -> tuple[Extension, list[str]]:
    """The extension as it is now, since subclasses edit it late, and its flags for C++ alone.

    `compiler` is setuptools' own, which holds build_ext's --include-dirs, --define and --undef.
    """
    extra: Any = ext.extra_compile_args
    by_language = extra if isinstance(extra, dict) else {}
    if unknown := by_language.keys() - {"cxx", "gcc", "nvcc"}:
        raise CudabuildError(
            f"extra_compile_args of {ext.name} has the key {min(unknown)!r}", 'use "cxx" and "nvcc"'
        )
    if isinstance(ext.nvcc_flags, str) or isinstance(ext.cxx_flags, str):
        raise CudabuildError(
            f"nvcc_flags or cxx_flags of {ext.name} is one string",
            'give a list, as in ["-O3", "-w"]',
        )
    shared = compiler.macros if compiler else []
    defined = [*(macro for macro in shared if len(macro) == 2), *ext.define_macros]
    macros = [name if value is None else f"{name}={value}" for name, value in defined]
    undefined = [
        f"-U{name}" for name in (*(m[0] for m in shared if len(m) == 1), *ext.undef_macros)
    ]
    # The venv's own include folder is missing or, in an isolated build, temporary.
    shared_dirs = (
        [f for f in compiler.include_dirs if f != f"{sys.exec_prefix}/include"] if compiler else []
    )
    values = {
        "name": ext.name,
        "sources": _paths(ext.sources),
        "include-dirs": _paths([*ext.include_dirs, *shared_dirs]),
        "define-macros": macros,
        "libraries": ext.libraries,
        "library-dirs": _paths(ext.library_dirs),
        "nvcc-flags": [*ext.nvcc_flags, *by_language.get("nvcc", ()), *undefined],
        "cxx-flags": [*ext.cxx_flags, *([] if isinstance(extra, dict) else extra)],
        "archs": ext.archs,
        "rdc": bool(ext.rdc),
        "lto": bool(ext.lto),
    }
    try:
        return msgspec.convert(values, Extension), [
            *by_language.get("cxx", ()),
            *by_language.get("gcc", ()),
            *undefined,
        ]
    except msgspec.ValidationError as error:
        raise CudabuildError(
            f"the extension {ext.name} is wrong: {error}", "correct it in setup.py"
        ) from error


def _paths(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    return [os.fspath(path) for path in paths]
