"""What NVRTC refuses, though nvcc takes it."""

import re

from cudabuild._util.errors import Advice
from cudabuild.diagnosis.recogniser import Circumstances, Recogniser, part, saying


def header_for_nvrtc(found: re.Match[str], known: Circumstances) -> Advice:
    return Advice(
        "NVRTC, unlike nvcc, has no host or toolkit headers",
        f"pass -I with the folder of {part(found)}, use <cuda/std/...> for a standard header, "
        'or use backend="nvcc"',
    )


RECOGNISERS = (
    Recogniser(
        "nvrtc-arch",
        "NVRTC does not know the GPU",
        r"nvrtc: error: invalid value for --gpu-architecture",
        saying(
            "this release of NVRTC does not know the GPU's arch, most often since the GPU is newer",
            "install a torch, CuPy or NVRTC for a CUDA version that has this GPU",
        ),
    ),
    Recogniser(
        "nvrtc-header",
        "NVRTC finds no header",
        r'catastrophic error: (?:cannot|could not) open source file "([^"]+)"',
        header_for_nvrtc,
    ),
    Recogniser(
        "nvrtc-option",
        "NVRTC refuses an option",
        r"nvrtc: error: unrecognized option (?P<option>\S+)",
        saying("NVRTC has no option {option}", 'drop it, or, if nvcc has it, use backend="nvcc"'),
    ),
    Recogniser(
        "nvrtc-host-code",
        "NVRTC gets host code",
        r"host (?:functions|variables) are not allowed in JIT mode",
        saying(
            "NVRTC, unlike nvcc, takes no host code", 'mark it __device__, or use backend="nvcc"'
        ),
    ),
)
