"""Succeeds only under a Python that has what the CMake steps need."""

from importlib import import_module


def main(argv: list[str]) -> int:
    for name in ("cudabuild.settings.loading", "filelock", "pathspec", "psutil", "pycxxfilt"):
        import_module(name)
    return 0
