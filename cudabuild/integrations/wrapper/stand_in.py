"""The toolkit that `cudabuild run` shows to a build. Outside a run, it is the plain toolkit."""

import os
import shlex
import time
from pathlib import Path

from cudabuild._util import context, files, process
from cudabuild.toolchain import libraries
from cudabuild.toolchain.discovery import MIRROR_MARK
from cudabuild.toolchain.mirror import link_entries, unversioned_libraries
from cudabuild.toolchain.toolkit import Toolkit

# Goes first on PATH, so it holds only what must stand in front. The toolkit is the folder above.
FRONT = "front"

_UNDER_RUN = f'[ "${{{context.VARIABLE}%% *}}" = exec ]'
_LINKERS = ("ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold")
# CMake replaces its own run paths when it installs, and must find them as it wrote them.
_REAL_RUN_PATHS = """\
[ -d CMakeFiles ] || for word do
  shift
  case "$previous $word" in
    -rpath\\ * | --rpath\\ * | -R\\ * | *\\ -rpath=* | *\\ --rpath=*)
      for own in "$home/lib64" "$home/lib"; do
        case "$word" in *"$own"*) word=${word%%"$own"*}$real${word#*"$own"} ;; esac
      done ;;
  esac
  previous=$word
  set -- "$@" "$word"
done
"""


def stand_in_toolkit(toolkit: Toolkit, folder: Path) -> Path:
    """A CUDA_HOME that also has the headers and libraries of NVIDIA's installed wheels."""
    sites = _sites_of_the_build()
    wheels = libraries.wheel_include_dirs(toolkit, sites)
    library_dirs = [*toolkit.library_dirs, *libraries.wheel_library_dirs(toolkit, sites)]
    folder /= files.digest(toolkit.nvcc, wheels)
    link_entries(folder, toolkit.top, skip={"bin", "lib64", "include", FRONT})
    link_entries(folder / "bin", toolkit.bin_dir, skip={"nvcc"})
    _merge(folder / "include", [*toolkit.include_dirs[:1], *wheels])
    _merge(folder / "lib64", library_dirs)
    for name, library in unversioned_libraries(library_dirs).items():
        files.link(folder / "lib64" / name, library)
    for place in (folder / "bin", folder / FRONT):
        files.write_if_changed(place / MIRROR_MARK, toolkit.nvcc)
        files.write_script(place / "nvcc", _nvcc(toolkit))
    # A hit in the build's own cache would never reach the stand-in.
    past_the_cache = f'if {_UNDER_RUN}; then case "$1" in nvcc | */nvcc) exec "$@" ;; esac; fi\n'
    for name in ("ccache", "sccache"):
        _put_in_front(folder, name, past_the_cache)
    places = f"home={shlex.quote(str(folder))} real={shlex.quote(':'.join(library_dirs))} previous="
    for name in _LINKERS:
        _put_in_front(folder, name, f"{places}\n{_REAL_RUN_PATHS}")
    return folder


def _nvcc(toolkit: Toolkit) -> str:
    real = shlex.quote(toolkit.nvcc)
    # To a ccache that is called by its whole path, each run's nvcc is thus a new compiler.
    stamp = f"# {time.time_ns()}\n" if process.which("ccache") else ""
    return (
        f'#!/bin/sh\n{stamp}if {_UNDER_RUN}; then\n  set -- {real} "$@"\n'
        f'  eval "${context.VARIABLE} \\"\\$@\\""\nfi\nexec {real} "$@"\n'
    )


def _put_in_front(folder: Path, name: str, prelude: str) -> None:
    others = (f for f in os.get_exec_path() if not Path(f, MIRROR_MARK).exists())
    real = next(filter(None, (process.which(os.path.join(f, name)) for f in others)), None)
    if real:
        text = f'#!/bin/sh\n{prelude}exec {shlex.quote(real)} "$@"\n'
        files.write_script(folder / FRONT / name, text)
    else:
        (folder / FRONT / name).unlink(missing_ok=True)


def _merge(folder: Path, originals: list[str]) -> None:
    """The first that has a name gives it."""
    taken: set[str] = set()
    for original in originals:
        link_entries(folder, original, skip=taken)
        taken.update(os.listdir(original))


def _sites_of_the_build() -> list[str]:
    """cudabuild may be installed apart from the Python that the command will use."""
    python = process.which("python") or process.which("python3")
    return (
        list(map(str, Path(python).parents[1].glob("lib/python3*/site-packages"))) if python else []
    )
