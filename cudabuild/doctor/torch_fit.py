"""Whether the installed torch is the one that a module was built for."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from cudabuild.analysis.binaries import containers
from cudabuild.doctor.checks import Check
from cudabuild.model.report import Report
from cudabuild.toolchain.compatibility import release_of
from cudabuild.toolchain.torch import find_torch

_MARK = re.compile(rb"cudabuild: torch ([ -~]{1,80})\0")
_STABLE = "stable "
_REBUILD = "build it again: pip install --no-build-isolation --force-reinstall --no-deps ."


def marks_in_binaries(files: Iterable[Path]) -> set[str]:
    return {mark.decode() for file in files for mark in _MARK.findall(containers.mapped(file))}


def marks_in_report(report: Report) -> set[str]:
    marks = set()
    for info in (info for info in report.objects if info.torch):
        targets = re.findall(r"-DTORCH_TARGET_VERSION=(\S+)", " ".join(info.flags))
        marks.add(_STABLE + targets[-1] if targets else info.torch or "")
    return marks


def torch_checks(marks: set[str]) -> Iterator[Check]:
    torch = find_torch()
    if torch and not marks:
        yield Check("torch", "info", f"{torch.version} at {torch.folder}")
    for mark in sorted(marks):
        target = re.match(rf"{_STABLE}0x([0-9a-fA-F]{{15,16}})", mark)
        oldest = tuple(int(target[1], 16).to_bytes(8, "big")[:2]) if target else None
        built = "the stable ABI of torch {}.{}".format(*oldest) if oldest else f"torch {mark}"
        if not torch:
            message = f"the module was built for {built}, and this Python has no torch"
            yield Check("torch", "unknown", message, "run this with the Python that imports it")
        elif release_of(torch.version) >= oldest if oldest else mark == torch.version:
            yield Check("torch", "ok", f"the module was built for {built}; this is {torch.version}")
        else:
            message = (
                f"the module was built for {built}, but {torch.version} is installed: "
                "its import can fail with an undefined symbol"
            )
            yield Check("torch", "problem", message, _REBUILD)
