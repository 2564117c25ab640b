"""Make a copy of the linker's output that is safe to load, in a folder named by its hash."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from cudabuild._util import files
from cudabuild.api.loading import isolation, loaded
from cudabuild.api.loading.loaded import LoadableModule
from cudabuild.api.loading.request import Request
from cudabuild.api.loading.torch_operators import namespaces_in

_SHARED_LIBRARY = re.compile(r"\.so(\.\d+)*$")
# An update of one of these is meant to fit the programs that are running.
_SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")


def finish(
    request: Request, linked: Path, inputs: Mapping[str, str], code: str, folder: Path
) -> LoadableModule:
    """`inputs` are the link's, with their hashes. `code` is the text of the sources."""
    name, for_torch = request.extension.name, request.extension.torch
    image = bytearray(linked.read_bytes())
    version = files.bytes_digest(bytes(image))
    libraries = {path: digest for path, digest in inputs.items() if _SHARED_LIBRARY.search(path)}
    has_types = isolation.registers_classes(image) or "register_exception" in code
    # torch's own classes are in the shared registry, so its extensions leave it only on a reload.
    shares_types = has_types and for_torch and not loaded.has_shared_types_of(name, but=version)
    if not request.is_program:
        isolation.bind_to_own_symbols(image, libraries)
        if has_types and not shares_types:
            isolation.use_own_registry(image, version)
    digest = files.bytes_digest(bytes(image))
    # A process loads each path only once.
    file = folder / digest / (name if request.is_program else f"{name}.so")
    if files.file_digest(file) != digest:
        with files.replacing(file) as scratch:
            scratch.write_bytes(image)
            scratch.chmod(linked.stat().st_mode)
    objects = (path for path in inputs if path.endswith((".o", ".a")))
    uses_torch = any(os.path.basename(path).startswith("libtorch") for path in libraries)
    operators = namespaces_in(objects) if uses_torch else None
    return LoadableModule(name, str(file), version, shares_types, _by_name(libraries), operators)


def _by_name(libraries: Mapping[str, str]) -> dict[str, list[str]]:
    """The hashes of the shared libraries, of which a process loads only one for each name."""
    needs: dict[str, list[str]] = {}
    for path, content in libraries.items():
        if not (real := os.path.realpath(path)).startswith(_SYSTEM_FOLDERS):
            # Two installed copies of libcublas.so.13 may stand in for each other.
            name = os.path.basename(real) if real.endswith(".so") else real
            needs.setdefault(name, []).append(content)
    return needs
