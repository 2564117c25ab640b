"""Hand finished objects to setuptools' own link step, and skip it when nothing has changed."""

import os
from pathlib import Path
from typing import Any

import setuptools

from cudabuild._util import files
from cudabuild._util.argv import files_named_by, linker_words, run_path_flags, values_of
from cudabuild.flags.command import parse_command
from cudabuild.freshness.link_inputs import static_libraries
from cudabuild.integrations.setuptools.planning import Plan
from cudabuild.toolchain import libraries
from cudabuild.toolchain.toolkit import program_stamp


def static_inputs(ext: setuptools.Extension, compiler: Any) -> list[str]:
    """The project's own objects and archives that end up inside the module."""
    pieces = linker_words([*_linker(compiler), *ext.extra_link_args])
    names = [*ext.libraries, *compiler.libraries, *values_of(pieces, "-l")]
    folders = [*map(str, (*ext.library_dirs, *compiler.library_dirs)), *values_of(pieces, "-L")]
    named = [
        *ext.extra_objects,
        *compiler.objects,
        *(p for p in pieces if p.endswith((".a", ".o"))),
    ]
    found = [*filter(os.path.isfile, map(str, named)), *static_libraries(names, folders)]
    return list(dict.fromkeys(found))


def as_plain_extension(
    ext: setuptools.Extension,
    plan: Plan,
    objects: list[str],
    *,
    depth: int,
    relocatable: bool,
    in_tree: bool,
) -> setuptools.Extension:
    """The module lies `depth` packages deep."""
    toolkit = plan.cuda.toolkit
    wanted = parse_command(plan.cuda.args).last("-cudart")
    names = list(ext.libraries)
    if relocatable:
        names.append("cudadevrt")
    if wanted != "none" and not {"cudart", "cudart_static"}.intersection(names):
        names.append("cudart" if wanted == "shared" else "cudart_static")
    found = {}
    for name in names:
        # LDFLAGS may reach another toolkit, as in a conda environment; the runtime must be nvcc's.
        is_runtime = name.startswith(("cudart", "cudadevrt"))
        folders = list(map(str, ext.library_dirs)) if is_runtime else plan.table.library_dirs
        found[name] = libraries.find_library(name, toolkit, folders)
    ours = [library for library in found.values() if library]
    run_paths = libraries.runtime_paths(ours, [depth], in_tree)
    plain = setuptools.Extension(ext.name, [])
    vars(plain).update(vars(ext))
    plain.sources = list(plan.other_sources)
    plain.extra_compile_args = list(plan.table.cxx_flags)
    plain.extra_objects = [*objects, *ext.extra_objects]
    plain.depends = [*objects, *ext.depends]  # with none, older setuptools skips the link
    plain.libraries = [name for name, library in found.items() if not library]
    # Last, so that they also serve the user's own static libraries.
    plain.extra_link_args = [
        *ext.extra_link_args,
        *(library.path for library in ours),
        *(f"-l{name}" for name in libraries.STATIC_RUNTIME_NEEDS),
        *run_path_flags(run_paths),
    ]
    plain.language = "c++"
    return plain


class LinkMemory:
    """setuptools relinks by file times, which miss a switch back to older objects."""

    def __init__(
        self, plain: setuptools.Extension, plan: Plan, compiler: Any, inputs: list[str]
    ) -> None:
        self._path = plan.folder / "link.json"
        linker = _linker(compiler)
        linker_flags = [word for word in linker if word.startswith("-")]
        words = [*linker, *plain.extra_link_args]
        for source in (plain, compiler):
            words += map(
                str, (*source.libraries, *source.library_dirs, *source.runtime_library_dirs)
            )
        named = [*plain.extra_objects, *inputs, *plain.depends, *plain.sources]
        # An argument may name a file, as a version script does, and its content counts too.
        named += [
            path
            for path in files_named_by([*linker_flags, *plain.extra_link_args])
            if ".so" not in os.path.basename(path)
        ]
        contents = [files.file_digest(str(path)) for path in named]
        # What these read is unknown to us, so setuptools gets them every time.
        self._opaque = bool(plain.sources) or any(word.startswith(("@", "-Wl,@")) for word in words)
        self._key = files.digest(words, contents, program_stamp(linker[0]))

    def is_current(self, module: str) -> bool:
        return not self._opaque and files.load_cached(self._path, list[str | None]) == [
            self._key,
            files.file_digest(module),
        ]

    def remember(self, module: str) -> None:
        files.save(self._path, [self._key, files.file_digest(module)])


def track_modules(built: set[str], build_lib: str, workspace: Path, *, for_wheel: bool) -> None:
    """A wheel takes all of `build_lib`, so remove what we built there under a former name."""
    path = workspace / f"modules-{files.digest(os.path.abspath(build_lib))}.json"
    known = files.load_cached(path, dict[str, str | None]) or {}
    for module in known.keys() - built if for_wheel else ():
        if files.file_digest(module) == known.pop(module):
            Path(module).unlink(missing_ok=True)
    files.save(path, known | {module: files.file_digest(module) for module in built})


def _linker(compiler: Any) -> list[str]:
    return [*compiler.compiler_cxx, *compiler.linker_so, *getattr(compiler, "linker_so_cxx", ())]
