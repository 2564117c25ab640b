"""A module that was built, and does not load."""

import re

from cudabuild._util.errors import Advice
from cudabuild.diagnosis import libraries
from cudabuild.diagnosis.recogniser import Circumstances, Recogniser, saying


def library_at_import(found: re.Match[str], known: Circumstances) -> Advice:
    file, name = found["file"], found["name"]
    if name == "cuda":
        return Advice(f"{file} comes with NVIDIA's driver", "import it on a machine that has one")
    if name.startswith(("c10", "torch")):
        return Advice(f"{file} is PyTorch's, and is not loaded yet", "import torch first")
    fix = "add its wheel to the dependencies" if libraries.with_name(name) else "install it"
    return Advice(f"the module needs {file}", f"{fix}, or name its folder in runtime-library-dirs")


RECOGNISERS = (
    Recogniser(
        "library-at-import",
        "The import finds no library",
        r"(?P<file>lib(?P<name>[\w+.-]+?)\.so[\d.]*): cannot open shared object file",
        library_at_import,
    ),
    Recogniser(
        "old-libstdcxx",
        "The import finds an old libstdc++",
        r"(?P<file>\S*libstdc\+\+\S*): version `(?P<version>\w+_[\d.]+)' not found",
        saying(
            "{file} is older than the compiler that built the module, and lacks {version}",
            "in conda, update libstdcxx; or build with that environment's own compiler",
        ),
    ),
    Recogniser(
        "no-kernel-image",
        "The GPU has no code to run",
        r"no kernel image is available",
        saying(
            "the module holds no code for this GPU",
            "`cudabuild doctor MODULE` shows its archs; add this GPU's to CUDABUILD_ARCHS",
        ),
    ),
)
