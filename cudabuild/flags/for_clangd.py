"""An nvcc command in the words of clang, which is what editors run."""

import os

from cudabuild.flags.command import Command

_KEPT_FOR_HOST = ("-D", "-U", "-I", "-isystem", "-iquote", "-std=", "-fopenmp")


def as_clang_command(command: Command, source: str, toolkit_top: str | None) -> list[str]:
    """For the host's view of the file, in which kernels are checked too."""
    words = ["clang++", "-x", "cuda", "--cuda-host-only", "-nocudalib", "-Wno-unknown-cuda-version"]
    if toolkit_top:
        words.append(f"--cuda-path={os.path.normpath(toolkit_top)}")
        words += [f"-isystem{p}" for p in [f"{toolkit_top}/include/cccl"] if os.path.isdir(p)]
    words.append(f"-std={command.last('-std') or 'c++17'}")
    for option in ("-I", "-isystem", "-D", "-U", "-include"):
        words += [f"{option}{value}" for value in command.paths(option)]
    pairs = zip(command.host_words, [*command.host_words[1:], ""], strict=False)
    words += [
        word + (value if word in _KEPT_FOR_HOST[:5] else "")
        for word, value in pairs
        if word.startswith(_KEPT_FOR_HOST)
    ]
    return [*words, "-c", source]
