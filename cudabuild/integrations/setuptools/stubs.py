"""The .pyi file beside each module that has `functions`."""

import os
from pathlib import Path

from cudabuild._util import files
from cudabuild.bindings.functions import is_our_stub, stub_for
from cudabuild.settings.config import expand_sources
from cudabuild.settings.model import Extension


def stub_beside(module: str) -> Path:
    return Path(module).with_name(f"{Path(module).name.partition('.')[0]}.pyi")


def write_stub(extension: Extension, module: str, in_source: Path) -> None:
    """A stub that the project has written itself stays, here and `in_source`."""
    path = stub_beside(module)
    if path.exists() and not is_our_stub(path):
        return
    if extension.functions and (not in_source.exists() or is_our_stub(in_source)):
        sources = expand_sources(extension.sources, Path.cwd(), f"the extension {extension.name}")
        files.write_if_changed(path, stub_for(extension.functions, sources, os.getcwd()))
    else:
        path.unlink(missing_ok=True)


def copy_stub(built: Path, in_place: Path) -> None:
    if in_place.exists() and not is_our_stub(in_place):
        return
    if is_our_stub(built):
        files.write_if_changed(in_place, built.read_text())
    else:
        in_place.unlink(missing_ok=True)
