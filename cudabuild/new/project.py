"""Fill in the templates, and write them without overwriting anything."""

import importlib.metadata
import json
import keyword
import os
import re
from pathlib import Path

from cudabuild._util import files
from cudabuild._util.errors import CudabuildError
from cudabuild.new import jobs
from cudabuild.new.requirements import Requirements

_TOOLKIT = "cuda-toolkit[nvcc,cudart,cccl]==13.0.*"


def project_files(name: str, url: str, *, cmake: bool, torch: bool) -> dict[str, str]:
    backend, flavour = "cmake" if cmake else "setuptools", "torch" if torch else "plain"
    builder = "scikit-build-core>=0.11" if cmake else "setuptools>=77"
    requires = [builder, f"cudabuild @ {url}", _TOOLKIT]
    types = ("float", "__half", "__nv_bfloat16")
    instances = [f"{function}<{kind}>" for function in ("silu", "silu_backward") for kind in types]
    functions = instances if torch else ["scale", "total"]
    values = {
        "name": name,
        "requires_python": importlib.metadata.metadata("cudabuild")["Requires-Python"],
        "requires": json.dumps(requires),
        "dependencies": json.dumps(["torch>=2.6"] if torch else []),
        "functions": json.dumps(functions),
        "function_words": " ".join(functions),
        "arrays": "torch" if torch else "numpy",
    }
    chosen = {
        "pyproject.toml": f"pyproject-{backend}",
        "csrc/kernels.cu": f"kernels-{flavour}",
        f"src/{name}/__init__.py": f"init-{flavour}",
        f"tests/test_{name}.py": f"test-{flavour}",
        ".github/workflows/ci.yml": "workflow",
        ".gitignore": "gitignore",
        "README.md": "readme",
        **({"CMakeLists.txt": "cmakelists"} if cmake else {}),
    }
    texts = {path: jobs.filled(template, **values) for path, template in chosen.items()}
    tools = [_TOOLKIT, builder, *(("cmake", "ninja") if cmake else ())]
    return texts | {".github/workflows/cuda-gate.yml": jobs.gate_job(Requirements([], tools), url)}


def package_name(folder: Path) -> str:
    name = re.sub(r"[-. ]", "_", Path(os.path.abspath(folder)).name).lower()
    if not re.fullmatch(r"[a-z](\w*[a-z0-9])?", name, re.ASCII) or keyword.iskeyword(name):
        raise CudabuildError(
            f"{name!r} cannot name a Python package",
            "start the folder's name with a letter, and use only letters, digits, - and _",
        )
    return name


def write_project(folder: Path, texts: dict[str, str]) -> None:
    paths = [folder / name for name in texts]
    blocking = [p for path in paths for p in path.parents if os.path.lexists(p) and not p.is_dir()]
    if taken := [*filter(os.path.lexists, paths), *blocking]:
        raise CudabuildError(f"{taken[0]} exists, so nothing was written", "choose another folder")
    for name, text in texts.items():
        files.write(folder / name, text)
