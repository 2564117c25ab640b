"""Notice device code that joins an instrumented target from one that is not instrumented."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from cudabuild._util import files
from cudabuild.integrations.cmake.project import Target, Workspace
from cudabuild.report.model import Gap

_FATBIN_SECTIONS = (b".nv_fatbin\0", b"__nv_relfatbin\0")


def note_link(workspace: Workspace, name: str, command: Sequence[str]) -> None:
    if not any(word.endswith(".o") for word in command):  # another step of the link, such as ranlib
        return
    paths = {os.path.realpath(piece) for word in command for piece in word.split(",")}
    joined = [
        other.name
        for other in workspace.described("libraries")
        if not paths.isdisjoint((other.file, *other.objects)) and _has_device_code(other)
    ]
    for target in workspace.described("targets"):
        if target.name == name and target.file in paths:
            files.save(_note(workspace, target), joined)


def gaps(workspace: Workspace, targets: Sequence[Target]) -> Iterator[Gap]:
    instrumented = {target.name for target in targets}
    for target in targets:
        joined = files.load_cached(_note(workspace, target), list[str]) or []
        for name in sorted(set(joined) - instrumented):
            yield Gap(
                reason=f"{target.name} holds device code of {name}, which was not measured",
                fix=f"add cudabuild_instrument({name})",
                target=target.name,
            )


def _note(workspace: Workspace, target: Target) -> Path:
    return workspace.path / "joined" / f"{files.digest(target.file)}.json"


def _has_device_code(target: Target) -> bool:
    built = filter(os.path.isfile, (target.file, *target.objects))
    contents = (Path(path).read_bytes() for path in built)
    return any(section in content for content in contents for section in _FATBIN_SECTIONS)
