"""include_paths, library_paths and CUDA_HOME."""

from cudabuild._util.errors import CudabuildError
from cudabuild.settings.loading import load_config
from cudabuild.toolchain import discovery, libraries
from cudabuild.toolchain.toolkit import Toolkit, identify
from cudabuild.toolchain.torch import find_torch, require_torch


def include_paths(
    device_type: str | bool = "cpu", torch_include_dirs: bool = True, *, cuda: bool = False
) -> list[str]:
    """`cuda=True`, and True for the device, are how torch before 2.6 says "cuda"."""
    paths = require_torch("include_paths").include_dirs if torch_include_dirs else []
    if cuda or device_type in ("cuda", True):
        toolkit = _toolkit()
        paths += [*toolkit.include_dirs, *libraries.wheel_include_dirs(toolkit)]
    return [path for path in paths if path != "/usr/include"]


def library_paths(
    device_type: str | bool = "cpu", torch_include_dirs: bool = True, *, cuda: bool = False
) -> list[str]:
    paths = [f"{require_torch('library_paths').folder}/lib"] if torch_include_dirs else []
    if cuda or device_type in ("cuda", True):
        toolkit = _toolkit()
        paths += [*toolkit.library_dirs, *libraries.wheel_library_dirs(toolkit)]
    return list(dict.fromkeys(paths))


def cuda_home() -> str | None:
    """None where CUDA code cannot be built, which is what projects test for."""
    if (torch := find_torch()) and not torch.cuda:
        return None
    try:
        return _toolkit().top
    except CudabuildError:
        return None


def _toolkit() -> Toolkit:
    torch = find_torch()
    nvcc = discovery.find_nvcc(load_config(), major=torch.cuda_major if torch else None)
    return identify(nvcc.path, discovery.choose_host_compiler(discovery.cxx_outside_a_build()).path)
