"""Find the finished files of a build that we do not own."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import is_within
from cudabuild.analysis import jit_caches, names
from cudabuild.records import build_trees, finished_files
from cudabuild.records.manifest import Manifest, located
from cudabuild.settings.config import Config

# The test programs of CMake, Meson and autoconf.
PROBE = re.compile(
    r"/CMakeFiles/(?:[\d.]+[^/]*/(?:CompilerId|CMakeDetermine)|CMakeTmp|CMakeScratch)"
    r"|/meson-private\b|/conftest\.cu$"
)
_NOT_BUILT_HERE = re.compile(
    r"/(?:\.[^/]*|(?:site|dist)-packages|node_modules|__pycache__|cudabuild\.cache"
    r"|_deps/[^/]*-src)$"
)
_COMPILED_NAME = re.compile(r"\.(?:so(?:\.\d+)*|a|o|obj|cubin|fatbin)$")
_FATBINS_SAMPLED = 8


class Search:
    """One walk over the project and its build trees."""

    def __init__(self, config: Config, calls: Iterable[Manifest]) -> None:
        self._config = config
        tops = {config.root_folder, *(top for c in calls for top in _build_folders(c, config))}
        outermost = (t for t in tops if not any(t != o and is_within(t, o) for o in tops))
        self._stats = dict(entry for top in sorted(outermost) for entry in _walk(top))

    def written_since(self, nanoseconds: int) -> list[str]:
        new = (path for path, stat in self._stats.items() if stat.st_mtime_ns >= nanoseconds)
        return list(filter(finished_files.is_compiled, new))

    def compiled(self) -> list[str]:
        """Only those with a compiled file's name or mode are opened."""
        likely = (
            p for p, s in self._stats.items() if s.st_mode & 0o111 or _COMPILED_NAME.search(p)
        )
        return list(filter(finished_files.is_compiled, likely))

    def cuda_sources(self) -> list[str]:
        own = (path for path in self._stats if is_within(path, self._config.root))
        return [path for path in own if path.endswith((".cu", ".cuh"))]

    def own_kernels_in(self, path: str) -> set[str]:
        """Their names, if the file looks compiled from the project's sources and not vendored."""
        own = []
        with contextlib.suppress(CudabuildError):
            for symbols in itertools.islice(finished_files.routine_names(path), _FATBINS_SAMPLED):
                readable = set(map(names.readable, symbols))
                own.append({name for name in readable if _identifier(name) in self._words})
        return set().union(*own) if 2 * sum(map(bool, own)) >= len(own) else set()

    @cached_property
    def _words(self) -> set[str]:
        texts = (Path(path).read_text(errors="replace") for path in self.cuda_sources())
        return {word for text in texts for word in re.findall(r"\w+", text)}


def stamp(path: str) -> str:
    stat = os.stat(path)
    return f"{stat.st_size} {stat.st_ctime_ns}"


def _identifier(kernel: str) -> str:
    plain = names.without_return_type(kernel).replace(names.ANONYMOUS, "")
    return re.split(r"[<(]", plain)[0].rpartition("::")[2]


def _build_folders(call: Manifest, config: Config) -> Iterator[str]:
    """A call may run in a folder that others use too, such as /tmp."""
    if tree := build_trees.tree_above(located(call.output or "", config)):
        yield str(tree)
    for replay in filter(None, (record.replay for record in call.records)):
        has_script = any(Path(replay.cwd, name).exists() for name in ("Makefile", "build.ninja"))
        if has_script and replay.root == config.root_folder:
            yield replay.cwd


def _walk(top: str) -> Iterator[tuple[str, os.stat_result]]:
    for folder, folders, file_names in os.walk(top):
        # The hooks record what a program takes from these caches.
        file_names = [n for n in file_names if not jit_caches.is_entry(f"{folder}/{n}")]
        if folder != top and ("pyvenv.cfg" in file_names or "conda-meta" in folders):
            folders.clear()
            continue
        # libtool keeps what it builds in a hidden folder.
        folders[:] = sorted(
            name
            for name in folders
            if name == ".libs" or not _NOT_BUILT_HERE.search(f"{folder}/{name}")
        )
        for path in (os.path.join(folder, name) for name in sorted(file_names)):
            with contextlib.suppress(OSError):
                if not os.path.islink(path) and not PROBE.search(path.removeprefix(top)):
                    yield path, os.stat(path)
