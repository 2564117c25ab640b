"""Run a compiler through ccache or sccache only where a hit cannot be stale."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from cudabuild._util import context, files, process
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import is_within
from cudabuild.compilers import sccache
from cudabuild.compilers.step import HostStep, NvccStep, Step
from cudabuild.freshness.stable_paths import StablePaths
from cudabuild.settings.config import Config
from cudabuild.toolchain import variables
from cudabuild.toolchain.discovery import behind_cache, cache_of
from cudabuild.toolchain.toolkit import program_digest

_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh")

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
    return [
        os.path.join(step.command.cwd, p) for p in step.depends if not p.endswith(_HEADER_SUFFIXES)
    ]


def for_host(step: HostStep, root: str, scan: Scan) -> Launch:
    if not is_cached(step):
        return Launch(step.launcher)
    unlisted = [
        files.file_digest(path) for path in (*step.command.unlisted_inputs, *other_depends(step))
    ]
    key = _key(
        scan(), program_digest(step.compiler), variables.values(variables.FOR_HOST), unlisted
    )
    if not key:
        return Launch(compiler=behind_cache(step.compiler))
    if has([*step.launcher, step.compiler], "sccache"):
        return Launch(step.launcher, {"SCCACHE_C_CUSTOM_CACHE_BUSTER": key}, relative_to=root)
    return Launch(step.launcher, _for_ccache(key, root))


def for_nvcc(
    step: NvccStep,
    *,
    root: str,
    version: str,
    compilers: object,
    unlisted_inputs: Sequence[str],
    scan: Scan | None,
    folder: Path,
) -> Launch:
    """`compilers` identifies nvcc and its host compiler. No header list, no `scan`."""
    launcher, command = step.launcher, step.command
    # Line tables hold absolute paths, which neither cache knows of nvcc.
    has_paths = command.find("-G", "-lineinfo") or command.find("-g", "-lineinfo", tool="ptxas")
    if has(launcher, "sccache"):
        if reason := sccache.why_not(launcher, unlisted_inputs, version, portable=not has_paths):
            return Launch(bypassed=f"sccache was bypassed: {reason}")
        if has_paths:
            return Launch(launcher)
        nvcc = StablePaths(step.workspace, command.cwd).path(step.compiler)
        portable = sccache.portable_nvcc(nvcc, compilers, root, command.cwd, folder)
        return Launch(launcher, relative_to=root, compiler=portable)
    if not has(launcher, "ccache"):
        return Launch(launcher)
    if not scan:
        return Launch(bypassed="ccache was bypassed: it is safe only for one source with -MD")
    if "CCACHE_NOCPP2" in os.environ:
        return Launch(bypassed="ccache was bypassed: CCACHE_NOCPP2 would give wrong device code")
    unlisted = [files.file_digest(path) for path in unlisted_inputs]
    key = _key(
        scan(), compilers, variables.values(variables.FOR_NVCC), unlisted, root if has_paths else ""
    )
    if not key:
        return Launch()
    # Depend mode only spares ccache a preprocessor run of its own.
    modes = dict.fromkeys(("CCACHE_DEPEND", "CCACHE_DIRECT", "CCACHE_CPP2"), "1")
    enclosing = context.inherited().run
    held = ["env", "-u", "CCACHE_DISABLE"] if enclosing and enclosing.allows_ccache else []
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
    finished = process.run(cached, cwd=cwd, env=variables.growing_in_large_steps() | env | guard)
    failure = sccache.FAILURE.search(finished.stderr)
    if finished.status and launch.prefix and failure:
        warnings.append(f"compiled without the cache, which failed ({failure[0]})")
        return process.run(argv, cwd=cwd, env=env)
    return finished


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
