"""A toolkit seen through links, at a stable path, with the gaps in NVIDIA's wheels filled."""

import os
import re
import shlex
from pathlib import Path

from cudabuild._util import context, files, process
from cudabuild.toolchain.discovery import MIRROR_MARK, real_nvcc
from cudabuild.toolchain.toolkit import Toolkit

_UNDER_RUN = f'[ "${{{context.VARIABLE}%% *}}" = exec ]'


def lto_capable_nvcc(toolkit: Toolkit, folder: Path) -> str:
    """nvlink loads nvvm/lib64/libnvvm.so, which the wheels keep elsewhere under another name."""
    nvvm = unversioned_libraries(toolkit).get("libnvvm.so")
    if nvvm is None or os.path.exists(f"{toolkit.top}/nvvm/lib64/libnvvm.so"):
        return toolkit.nvcc
    folder /= files.digest(toolkit.top)
    _link_entries(folder, toolkit.top, skip={"bin", "nvvm"})
    _link_entries(folder / "bin", toolkit.bin_dir)
    _link_entries(folder / "nvvm", f"{toolkit.top}/nvvm", skip={"lib64"})
    files.link(folder / "nvvm/lib64/libnvvm.so", nvvm)
    return str(folder / "bin/nvcc")


def stand_in_toolkit(toolkit: Toolkit, folder: Path) -> Path:
    """A CUDA_HOME whose nvcc calls us under `cudabuild run`, and is plain nvcc otherwise."""
    folder /= files.digest(toolkit.nvcc)
    _link_entries(folder, toolkit.top, skip={"bin", "lib64"})
    _link_entries(folder / "bin", toolkit.bin_dir, skip={"nvcc", "sccache"})
    for libraries in toolkit.library_dirs:
        _link_entries(folder / "lib64", libraries)
    for name, library in unversioned_libraries(toolkit).items():
        files.link(folder / "lib64" / name, library)
    files.write_if_changed(folder / "bin" / MIRROR_MARK, toolkit.nvcc)
    real = shlex.quote(toolkit.nvcc)
    files.write_script(
        folder / "bin/nvcc",
        f'#!/bin/sh\nif {_UNDER_RUN}; then\n  set -- {real} "$@"\n'
        f'  eval "${context.VARIABLE} \\"\\$@\\""\nfi\nexec {real} "$@"\n',
    )
    # Meson uses sccache unasked, and sccache would run nvcc's steps itself, out of our sight.
    if (sccache := process.which("sccache")) and real_nvcc(sccache) == sccache:
        files.write_script(
            folder / "bin/sccache",
            f"#!/bin/sh\nif {_UNDER_RUN}; then\n"
            '  case "$1" in nvcc | */nvcc) exec "$@" ;; esac\nfi\n'
            f'exec {shlex.quote(sccache)} "$@"\n',
        )
    elif not sccache:
        (folder / "bin/sccache").unlink(missing_ok=True)
    return folder


def unversioned_libraries(toolkit: Toolkit) -> dict[str, Path]:
    """Each `libx.so.N` of the toolkit, under the name `libx.so` that linkers look for."""
    return {
        match[1]: path
        for folder in toolkit.library_dirs
        for path in sorted(Path(folder).glob("lib*.so.*"))
        if (match := re.fullmatch(r"(.+\.so)\.\d+", path.name))
    }


def _link_entries(
    folder: Path, original: str, skip: frozenset[str] | set[str] = frozenset()
) -> None:
    for name in set(os.listdir(original)) - skip:
        files.link(folder / name, os.path.join(original, name))
