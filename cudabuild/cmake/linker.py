"""CMake's link launcher: WORKSPACE TARGET MODE, then the command."""

import os
import shlex
from pathlib import Path

from cudabuild import process
from cudabuild.argv import run_path_flags
from cudabuild.cmake.project import Project, Workspace
from cudabuild.compile import device_link, reuse
from cudabuild.compile.step import Step
from cudabuild.flags.command import parse_command, parse_flags
from cudabuild.flags.options import ARCH_OPTIONS
from cudabuild.frontend import console
from cudabuild.paths import is_within, split_installed
from cudabuild.resources.records import Record
from cudabuild.settings.config import Config, args_from
from cudabuild.toolchain import libraries
from cudabuild.toolchain.discovery import behind_mirror
from cudabuild.toolchain.toolkit import identify

# CMake cannot know how deep in its package a module will be installed.
_PACKAGE_DEPTHS = range(5)


def main(argv: list[str]) -> int:
    console.unwind_on_termination()
    path, target, mode, *command = argv
    is_device_link = "-dlink" in command
    if not is_device_link and (mode != "module" or "-shared" not in command):
        return console.guarded(lambda: process.become(command))
    workspace = Workspace(path)
    if is_device_link:
        return console.guarded(lambda: _device_link(workspace, target, command))
    return console.guarded(lambda: process.become(_with_libraries(workspace, command)))


def _device_link(workspace: Workspace, target: str, command: list[str]) -> int:
    project = workspace.project()
    config = project.config()
    position = next(i for i, word in enumerate(command) if _is_nvcc(word, project))
    args = args_from(f"CMake's device link of {target}", *command[position + 1 :])
    parsed = parse_command(args)
    inputs = {os.path.realpath(name) for name in parsed.inputs}
    libraries_in = (t for t in workspace.targets_of_every_configuration() if t.file in inputs)
    own = _relocatable(sorted(inputs), workspace, config)
    others = _relocatable([path for t in libraries_in for path in t.objects], workspace, config)
    if own or others:
        replaced = (*ARCH_OPTIONS, "-dlto")
        needed = parse_flags(args_from("its objects", *device_link.link_flags(own, others)))
        present = {flag.words for flag in parsed.written if flag.name not in replaced}
        added = (word for flag in needed if flag.words not in present for word in flag.words)
        args = [*parsed.without(*replaced), *args_from("its objects", *added)]
    output = parsed.last("-o") or ""
    step = Step(
        compiler=behind_mirror(command[position]),
        args=args,
        cwd=os.getcwd(),
        target=target,
        generated_dir=project.binary_dir,
        workspace=str(workspace.path),
        slot=str(workspace.link_slot(target, output)),
        output=output,
        reusable=False,
    )
    return console.relay(reuse.run_step(step, config))


def _relocatable(objects: list[str], workspace: Workspace, config: Config) -> list[Record]:
    histories = filter(None, (reuse.load_history(workspace.slot(path, config)) for path in objects))
    return [record for history in histories for record in history.records if record.relocatable]


def _with_libraries(workspace: Workspace, command: list[str]) -> list[str]:
    """Find CUDA's libraries for a module, and let it find them again once it is installed."""
    project = workspace.project()
    toolkit = identify(project.nvcc, project.host_compiler, workspace.path)
    words = [inner for word in command for inner in _expanded(word)]
    own_dirs = [
        w[2:]
        for w in words
        if w.startswith("-L") and not is_within(os.path.abspath(w[2:]), toolkit.top)
    ]
    used: list[libraries.Library] = []
    replacements = {}
    for word in words:
        if word.startswith("-l") and (
            library := libraries.find_library(word[2:], toolkit, own_dirs)
        ):
            used.append(library)
            replacements[word] = library.path
        elif (
            word.startswith("/")
            and word != command[0]
            and _is_cuda_library(word, toolkit.library_dirs)
        ):
            used.append(libraries.Library(word))
    run_paths = libraries.runtime_paths(used, _PACKAGE_DEPTHS, in_tree=False)
    return [*(replacements.get(word, word) for word in words), *run_path_flags(run_paths)]


def _is_cuda_library(path: str, toolkit_dirs: list[str]) -> bool:
    inside = split_installed(path)
    in_toolkit = os.path.realpath(os.path.dirname(path)) in map(os.path.realpath, toolkit_dirs)
    return in_toolkit or bool(inside and inside[1].startswith("nvidia/"))


def _expanded(word: str) -> list[str]:
    """Make keeps a link's libraries in a response file. Those of objects stay as they are."""
    is_libraries = word.startswith("@") and "linkLibs" in word
    return shlex.split(Path(word[1:]).read_text()) if is_libraries else [word]


def _is_nvcc(word: str, project: Project) -> bool:
    return os.path.abspath(behind_mirror(word)) == os.path.abspath(project.nvcc) or word.endswith(
        "nvcc"
    )
