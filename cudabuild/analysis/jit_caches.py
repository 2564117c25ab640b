"""The cache folders of Triton, torch.compile and CuPy, read as inputs."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from cudabuild._util import elf, files
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import is_within, split_installed
from cudabuild.analysis.assemble import assemble
from cudabuild.analysis.binaries.reading import WantsArch
from cudabuild.analysis.jit_kernels import JitKernel, jit_records
from cudabuild.model.records import Bundle, Specialization
from cudabuild.model.report import CACHED, INSTALLED, Jit, Report

_CUPY_NAME = re.compile(r"[0-9a-f]{32,40}(?:_\d)?\.cubin")
_CUPY_HASH_LENGTH = 40
# Triton names each kernel's folder by a hash, in base 32 or, before 3.2, in hexadecimal.
_TRITON_FOLDER = re.compile(r"[A-Z2-7]{52}|[0-9a-f]{64}")
_INDUCTORS_FILE = re.compile(r"/\w\w/c[a-z2-7]{51}\.py$")
# The hooks have these two as well, since they can import nothing of ours.
_TRIAL = b"Placeholder.DESCRIPTIVE_NAME"
_SOURCE_FOLDERS = ("", "src", "python", "lib")
_CLEAR_IT = "delete it from the cache, and run the program again"


def is_entry(path: str | Path) -> bool:
    """Whether this is a cubin in one of these caches."""
    name = os.path.basename(path)
    return name.endswith(".cubin") and (is_tritons(path) or bool(_CUPY_NAME.fullmatch(name)))


def is_tritons(path: str | Path) -> bool:
    """Whether Triton's cache holds it: a cubin, the PTX beside one, or host code."""
    return bool(_TRITON_FOLDER.fullmatch(os.path.basename(os.path.dirname(os.path.abspath(path)))))


def read_entries(
    entries: Iterable[Path], root: Path, scratch: Path, wants: WantsArch
) -> tuple[Report, list[Path]]:
    """With the plain cubins, some of which are written into `scratch`."""
    found = (_of_triton(e, root) if is_tritons(e) else _of_cupy(e, scratch) for e in entries)
    kernels = list(filter(None, found))
    report = assemble([Bundle(records=jit_records(kernels, wants))])
    return replace(report, from_binary=True), [kernel.cubin for kernel in kernels]


def _of_cupy(entry: Path, scratch: Path) -> JitKernel:
    content = entry.read_bytes()
    stated, payload = content[:_CUPY_HASH_LENGTH], content[_CUPY_HASH_LENGTH:]
    if stated != hashlib.sha1(payload, usedforsecurity=False).hexdigest().encode():
        raise CudabuildError(f"cannot read {entry}: it is cut off or damaged", _CLEAR_IT)
    # The names of template instances may come first.
    cubin = scratch / f"{files.bytes_digest(payload)}.cubin"
    cubin.write_bytes(payload[max(payload.find(elf.MAGIC), 0) :])
    return JitKernel(f"{CACHED}cupy", cubin, Specialization(jit=Jit(compiler="cupy")), {})


def _of_triton(entry: Path, root: Path) -> JitKernel | None:
    """None for a kernel that torch.compile only timed."""
    path = entry.with_suffix(".json")
    try:
        facts = json.loads(path.read_bytes())
        name, warps, shared = str(facts["name"]), int(facts["num_warps"]), int(facts["shared"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        cause = f"{path} is missing or damaged, and only it has the kernel's shared memory"
        raise CudabuildError(cause, _CLEAR_IT) from error
    code = entry.with_suffix(".ttir")
    text = code.read_text(errors="replace") if code.exists() else ""
    where = re.search(r'loc\("([^"]+\.py)":', text)
    is_inductors = bool(where and _INDUCTORS_FILE.search(where[1]))
    generated = Path(where[1]) if where and is_inductors else None
    if generated and generated.is_file() and _TRIAL in generated.read_bytes():
        return None
    jit = Jit(
        compiler="inductor" if is_inductors else "triton",
        version=str(facts.get("triton_version", "")),
        tensor_memory_columns=int(facts.get("tmem_size") or 0),
    )
    how = Specialization(
        jit=jit,
        variant=_variant(text, warps, facts.get("num_stages")),
        name=re.sub(r"_\d+$", "", name) if is_inductors else name,
        threads=32 * warps,
        dynamic_shared_bytes=shared,
    )
    source = _source(where[1], root) if where and not is_inductors else CACHED + jit.compiler
    return JitKernel(source, entry, how, {})


def _variant(code: str, warps: int, stages: object) -> str:
    """A cache does not keep the constants, but the lengths of `tl.arange` show the block sizes."""
    lengths = dict.fromkeys(re.findall(r"tt\.make_range \{end = (\d+)", code))
    head = re.search(r"tt\.func public .*", code)
    types = []
    for kind, attributes in re.findall(r"%[\w.]+: (\S+?)[ ,)](\{.*?\})?", head[0] if head else ""):
        kind = re.sub(r"^!tt\.ptr<(.*)>$", r"*\1", kind)
        is_aligned = "divisibility = 16" in attributes
        types.append(
            kind + ("" if is_aligned == (kind[0] == "*") else ":16" if is_aligned else ":1")
        )
    ranges = f"arange={'x'.join(lengths)}, " if lengths else ""
    return f"{ranges}num_warps={warps}, num_stages={stages}, ({', '.join(types)})"


def _source(path: str, root: Path) -> str:
    if installed := split_installed(path):
        twins = (os.path.join(folder, installed[1]) for folder in _SOURCE_FOLDERS)
        return next((twin for twin in twins if (root / twin).is_file()), INSTALLED + installed[1])
    if is_within(real := os.path.realpath(path), root):
        return os.path.relpath(real, root)
    return CACHED + os.path.basename(path)
