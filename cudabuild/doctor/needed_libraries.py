"""Whether a module will find its shared libraries away from the machine that built it."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cudabuild._util.elf import Damaged
from cudabuild.diagnosis import libraries
from cudabuild.doctor.checks import Check
from cudabuild.toolchain import loader

# Of every Linux system, of Python, of NVIDIA's driver and NPP, and those that torch loads.
_PROVIDED = re.compile(
    r"ld-linux|lib(?:c|m|mvec|dl|rt|util|pthread|z|gcc_s|stdc\+\+|gomp|atomic|python3.*"
    r"|nvidia-.*|npp.*|torch.*|c10.*)\.so"
)
_USUAL_FOLDERS = ("/usr/", "/lib", "/opt/rocm")
_TOPIC = "libraries"


def library_checks(files: Sequence[tuple[Path, str]], *, is_wheel: bool) -> Iterator[Check]:
    """`files` are the input's binaries, each with its name."""
    shipped = {os.path.basename(name) for _, name in files}
    for path, name in files:
        try:
            module = loader.SharedObject(str(path))
            needed = module.needed
        except Damaged:  # a static library or a fatbin
            continue
        will_move = is_wheel or ".whl/" in name
        for library in module.needed_by_path:
            is_here = not will_move and os.path.isabs(library) and os.path.exists(library)
            message = f"{name} needs {library} by that path, which is of the machine that built it"
            yield Check(_TOPIC, "warning" if is_here else "problem", message, loader.NAME_IT)
        lacking = (n for n in needed if "/" not in n and n not in shipped and not _is_provided(n))
        for library in lacking if will_move else ():
            yield _not_in_the_wheel(name, library, module.run_paths)


def _is_provided(file: str) -> bool:
    link_name = file.removeprefix("lib").partition(".so")[0]
    return bool(_PROVIDED.match(file) or libraries.with_name(link_name))


def _not_in_the_wheel(name: str, library: str, run_paths: Sequence[str]) -> Check:
    message = f"{name} needs {library}, which the wheel does not hold"
    fixed = [f for f in run_paths if "ORIGIN" not in f and not f.startswith(_USUAL_FOLDERS)]
    if any(fixed) and not any("ORIGIN" in folder for folder in run_paths):
        message += f", and looks for it in {', '.join(fixed)} of the machine that built it"
        return Check(_TOPIC, "problem", message, loader.SHIP_IT)
    return Check(_TOPIC, "warning", message, f"unless a dependency brings it, {loader.SHIP_IT}")
