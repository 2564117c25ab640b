"""Python calls this as it starts. It lies outside the package, so that it imports nothing else."""

import os


def start() -> None:
    """Under `cudabuild run`, record the kernels that this Python compiles."""
    if "_CUDABUILD_SPOOL" not in os.environ:
        return
    from importlib.util import find_spec

    if (spec := find_spec("cudabuild")) and spec.origin:
        path = os.path.join(os.path.dirname(spec.origin), "_startup", "sitecustomize.py")
        with open(path, "rb") as stream:
            exec(stream.read(), {"__file__": path, "__name__": __name__})
