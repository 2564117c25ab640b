"""Run a compiler through ccache or sccache only where a hit cannot be stale."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from cudabuild._util import files, process
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import is_within
from cudabuild.compilers.step import Step
from cudabuild.flags.command import Command
from cudabuild.settings.config import Config
from cudabuild.toolchain.compatibility import release_of
from cudabuild.toolchain.masquerade import behind_cache, cache_of
from cudabuild.toolchain.toolkit import program_digest
from cudabuild.toolchain.variables import hidden_inputs

# `cudabuild run` turns ccache off for the build's own calls, and says so here.
CCACHE_HELD_VARIABLE = "_CUDABUILD_CCACHE_HELD"

_REAL_NVCC, _BASE, _WAY_UP = "_CUDABUILD_REAL_NVCC", "_CUDABUILD_BASE", "_CUDABUILD_WAY_UP"
# sccache caches each step that `nvcc --dryrun` lists. It makes the source's path absolute, which
# then stands in the preprocessed text and in the front end's arguments, so that no other checkout
# would hit. This nvcc makes those paths relative again.
_PORTABLE_NVCC = rf"""#!/bin/sh
case " $* " in *" --dryrun "*) ;; *) exec "${_REAL_NVCC}" "$@" ;; esac
plan=$("${_REAL_NVCC}" "$@" 2>&1)
status=$?
base=$(printf '%s' "${_BASE}" | sed 's/[].[*^$\\|]/\\&/g')
printf '%s\n' "$plan" | sed \
  -e "/ -E /s|\(\"\(-I\)\{{0,1\}}\)$base/|\1${_WAY_UP}|g" \
  -e "s|\(--orig_src_file_name \"\)$base/|\1${_WAY_UP}|" \
  -e 's/\(--orig_src_file_name \("[^"]*"\) --orig_src_path_name\) "[^"]*"/\1 \2/' >&2
exit $status
"""
_NEWEST_NVCC_FOR_SCCACHE = (13, 2)
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh")
_SCCACHE_FAILURE = re.compile(
    r"^sccache: (error|caused by|encountered fatal error).*", re.MULTILINE
)

# Asks the compiler which files a compile would read now.
Scan = Callable[[], list[str]]


class Launch(NamedTuple):
    prefix: Sequence[str] = ()
    env: dict[str, str] = {}  # noqa: RUF012 (never mutated)
    bypassed: str | None = None
    relative_to: str | None = None  # make the paths under this folder relative
    compiler: str | None = None  # in place of the step's own


def configured_launcher(config: Config) -> list[str]:
    if not (name := config.settings.launcher):
        return []
    if path := process.which(str(config.root / name) if "/" in name else name):
        return [path]
    raise CudabuildError(
        f"the launcher {name!r} was not found ({config.origins['launcher']})",
        "install it, or build without one: CUDABUILD_LAUNCHER=env",
    )


def has(launcher: Sequence[str], cache: str) -> bool:
    return cache in map(cache_of, launcher)


def is_cached(step: Step) -> bool:
    return any(map(cache_of, (*step.launcher, step.compiler)))


def other_depends(step: Step) -> list[str]:
    """Without headers, which count where they are read."""
    return [os.path.join(step.cwd, p) for p in step.depends if not p.endswith(_HEADER_SUFFIXES)]


def for_host(step: Step, root: str, unlisted_inputs: Sequence[str], scan: Scan) -> Launch:
    if not is_cached(step):
        return Launch(step.launcher)
    unlisted = [files.file_digest(path) for path in (*unlisted_inputs, *other_depends(step))]
    key = _key(scan(), program_digest(step.compiler), hidden_inputs(cuda=False), unlisted)
    if not key:
        return Launch(compiler=behind_cache(step.compiler))
    if has([*step.launcher, step.compiler], "sccache"):
        return Launch(step.launcher, {"SCCACHE_C_CUSTOM_CACHE_BUSTER": key}, relative_to=root)
    return Launch(step.launcher, _for_ccache(key, root))


def for_nvcc(
    launcher: Sequence[str],
    command: Command,
    *,
    root: str,
    version: str,
    compilers: object,
    unlisted_inputs: Sequence[str],
    scan: Scan | None,
    folder: Path,
) -> Launch:
    """`compilers` identifies nvcc and its host compiler. No header list, no `scan`."""
    # Line tables hold absolute paths, which neither cache knows of nvcc.
    has_paths = command.find("-G", "-lineinfo") or command.find("-g", "-lineinfo", tool="ptxas")
    if has(launcher, "sccache"):
        if reason := why_not_sccache(unlisted_inputs, version):
            return Launch(bypassed=f"sccache was bypassed: {reason}")
        if has_paths:
            return Launch(launcher)
        return Launch(launcher, relative_to=root, compiler=_portable_nvcc(folder, compilers))
    if not has(launcher, "ccache"):
        return Launch(launcher)
    if not scan:
        return Launch(bypassed="ccache was bypassed: it is safe only for one source with -MD")
    if "CCACHE_NOCPP2" in os.environ:
        return Launch(bypassed="ccache was bypassed: CCACHE_NOCPP2 would give wrong device code")
    unlisted = [files.file_digest(path) for path in unlisted_inputs]
    key = _key(scan(), compilers, hidden_inputs(), unlisted, root if has_paths else "")
    if not key:
        return Launch()
    # Depend mode only spares ccache a preprocessor run of its own.
    modes = dict.fromkeys(("CCACHE_DEPEND", "CCACHE_DIRECT", "CCACHE_CPP2"), "1")
    held = ["env", "-u", "CCACHE_DISABLE"] if os.environ.get(CCACHE_HELD_VARIABLE) else []
    return Launch([*held, *launcher], modes | _for_ccache(key, root))


def run(
    launch: Launch, argv: Sequence[str], cwd: str, env: dict[str, str], warnings: list[str]
) -> process.Finished:
    """A cache that breaks costs time: the compile is repeated without it."""
    if launch.bypassed:
        warnings.append(launch.bypassed)
    words = [_relative(word, launch.relative_to, cwd) for word in argv[1:]]
    cached = [*launch.prefix, launch.compiler or argv[0], *words]
    # A compiler that is a script may call ccache by itself, with none of our care.
    guard = launch.env or {"CCACHE_DISABLE": "1"}
    base = launch.relative_to if launch.relative_to and is_within(cwd, launch.relative_to) else cwd
    way_up = "../" * len(Path(cwd).relative_to(base).parts)
    for_portable_nvcc = {_REAL_NVCC: argv[0], _BASE: base, _WAY_UP: way_up}
    finished = process.run(cached, cwd=cwd, env=env | guard | for_portable_nvcc)
    failure = _SCCACHE_FAILURE.search(finished.stderr)
    if finished.status and launch.prefix and failure:
        warnings.append(f"compiled without the cache, which failed ({failure[0]})")
        return process.run(argv, cwd=cwd, env=env)
    return finished


def why_not_sccache(unlisted_inputs: Sequence[str], version: str) -> str | None:
    if release_of(version) > _NEWEST_NVCC_FOR_SCCACHE:
        return f"it does not work with nvcc {version}"
    if variables := [name for name in hidden_inputs() if name.endswith("FLAGS")]:
        return f"it may not see a change in {variables[0]}"
    if unseen := [path for path in unlisted_inputs if not path.endswith(".rsp")]:
        return f"it may not see a change inside {os.path.basename(unseen[0])}"
    return None


def _key(read: Sequence[str], *unseen: object) -> str | None:
    """By itself a cache misses code under `#if __CUDA_ARCH__`, a new header that hides an old one,
    and whatever its settings tell it to ignore. None if the source does not even preprocess.
    """
    return files.digest(sorted(files.file_digest(p) or "" for p in read), unseen) if read else None


def _for_ccache(key: str, root: str) -> dict[str, str]:
    return {
        "CCACHE_COMPILERCHECK": f"string:{key}",
        "CCACHE_IGNOREOPTIONS": "",
        "CCACHE_BASEDIR": os.environ.get("CCACHE_BASEDIR") or root,
    }


def _portable_nvcc(folder: Path, compilers: object) -> str:
    """sccache tells compilers apart by their content, so the script names the real ones."""
    identity = files.digest(compilers)
    script = folder / "sccache" / identity / "nvcc"
    files.write_script(script, f"{_PORTABLE_NVCC}# {identity}\n")
    return str(script)


def _relative(word: str, root: str | None, cwd: str) -> str:
    option, slash, rest = word.partition("/")
    path = slash + rest
    if (
        root
        and option in ("", "-I", "-isystem=")
        and is_within(cwd, root)
        and is_within(path, root)
    ):
        return option + os.path.relpath(path, cwd)
    return word
