"""The installed PyTorch, read from its files: importing it would take seconds."""

import importlib.util
import json
import re
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cudabuild._util import process
from cudabuild._util.errors import CudabuildError
from cudabuild.toolchain.compatibility import release_of

# Every file of a torch extension gets this macro, so that a new torch builds it again.
VERSION_MACRO = "CUDABUILD_TORCH"
NVCC_FLAGS = (
    "-D__CUDA_NO_HALF_OPERATORS__",
    "-D__CUDA_NO_HALF_CONVERSIONS__",
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "-D__CUDA_NO_HALF2_OPERATORS__",
    "--expt-relaxed-constexpr",
)

_LAST_WITH_PYBIND11_ABI = (2, 8)
_ASK_PYBIND11_ABI = """
import json, torch
names = ("PYBIND11_COMPILER_TYPE", "PYBIND11_STDLIB", "PYBIND11_BUILD_ABI")
print(json.dumps({name: getattr(torch._C, "_" + name, None) for name in names}))
"""


class Torch(NamedTuple):
    folder: Path
    version: str
    cuda: str | None  # such as 13.0; none for a CPU or ROCm build
    standard: str
    abi_macros: list[str]

    @property
    def include_dirs(self) -> list[str]:
        return [str(self.folder / "include"), str(self.folder / "include/torch/csrc/api/include")]

    @property
    def cuda_major(self) -> int | None:
        return release_of(self.cuda)[0] if self.cuda else None

    def library(self, name: str) -> str:
        return str(self.folder / f"lib/lib{name}.so")


def find_torch() -> Torch | None:
    spec = importlib.util.find_spec("torch")
    if not spec or not spec.origin or not (folder := Path(spec.origin).parent).is_dir():
        return None
    said = _text(folder / "version.py")
    facts = dict(re.findall(r"^(\w+)[^=\n]*= *['\"](.*)['\"]", said, re.MULTILINE))
    if "__version__" not in facts:
        return None
    config = _text(folder / "share/cmake/Torch/TorchConfig.cmake")
    standard = next(iter(re.findall(r"CXX_STANDARD (\d+)", config)), "17")
    macros = re.findall(r"-D(_GLIBCXX_USE_CXX11_ABI=\d)", config)
    return Torch(folder, facts["__version__"], facts.get("cuda"), f"-std=c++{standard}", macros[:1])


def require_torch(owner: str) -> Torch:
    if torch := find_torch():
        return torch
    raise CudabuildError(
        f"{owner} needs PyTorch, which {sys.executable} does not have",
        "pip install torch, then build against it: pip install --no-build-isolation . "
        "An isolated build sees only what [build-system] requires lists",
    )


@cache
def pybind11_abi_macros(version: str) -> list[str]:
    """An older torch shares its pybind11 types only with modules that repeat these."""
    if release_of(version) > _LAST_WITH_PYBIND11_ABI:
        return []
    asked = process.run([sys.executable, "-c", _ASK_PYBIND11_ABI])
    if asked.status:
        raise CudabuildError(f"torch {version} cannot be imported:\n{asked.stderr}", "reinstall it")
    values = json.loads(asked.stdout.splitlines()[-1])
    return [f'{name}="{value}"' for name, value in values.items() if value is not None]


def require_fit(torch: Torch, nvcc_version: str, chosen_by: str) -> None:
    if not torch.cuda:
        raise CudabuildError(
            f"torch {torch.version} was built without CUDA",
            "install a CUDA build of it: pip install --force-reinstall torch",
        )
    if release_of(nvcc_version)[0] == torch.cuda_major:
        return
    if release_of(torch.cuda) >= (13, 0):
        fix = f'pip install "cuda-toolkit[nvcc,cudart,cccl]=={torch.cuda}.*"'
        fix += f", and unset {chosen_by}" if chosen_by else ""
    else:
        fix = (
            'pip install --upgrade "torch>=2.11", which is for CUDA 13; or use a toolkit of '
            f"CUDA {torch.cuda}, such as conda-forge's cuda-nvcc={torch.cuda}"
        )
    raise CudabuildError(
        f"torch {torch.version} is for CUDA {torch.cuda}, but nvcc is {nvcc_version}", fix
    )


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""
