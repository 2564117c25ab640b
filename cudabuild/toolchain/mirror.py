"""A toolkit seen through links, at a stable path, with the gaps in NVIDIA's wheels filled."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from cudabuild._util import files
from cudabuild.toolchain.toolkit import Toolkit


def lto_capable_nvcc(toolkit: Toolkit, folder: Path) -> str:
    has_library = "libnvvm.so" in unversioned_libraries(toolkit.library_dirs)
    if not has_library or os.path.exists(f"{toolkit.top}/nvvm/lib64/libnvvm.so"):
        return toolkit.nvcc
    folder /= files.digest(toolkit.top)
    link_entries(folder, toolkit.top, skip={"bin", "nvvm"})
    link_entries(folder / "bin", toolkit.bin_dir)
    link_nvvm(toolkit, folder)
    return str(folder / "bin/nvcc")


def link_nvvm(toolkit: Toolkit, folder: Path) -> None:
    """nvlink loads nvvm/lib64/libnvvm.so, which the wheels keep elsewhere under another name."""
    library = unversioned_libraries(toolkit.library_dirs).get("libnvvm.so")
    link_entries(folder / "nvvm", f"{toolkit.top}/nvvm", skip={"lib64"} if library else set())
    if library:
        files.link(folder / "nvvm/lib64/libnvvm.so", library)


def unversioned_libraries(folders: Sequence[str]) -> dict[str, Path]:
    """Each `libx.so.N`, under the name `libx.so` that linkers look for."""
    return {
        match[1]: path
        for folder in reversed(folders)
        for path in sorted(Path(folder).glob("lib*.so.*"))
        if (match := re.fullmatch(r"(.+\.so)\.\d+", path.name))
    }


def link_entries(
    folder: Path, original: str, skip: frozenset[str] | set[str] = frozenset()
) -> None:
    for name in set(os.listdir(original)) - skip:
        files.link(folder / name, os.path.join(original, name))
