"""The link that turns a target's objects into its module."""

import os
from collections.abc import Sequence

from cudabuild._util.argv import linker_words, run_path_flags, split_invocation, values_of
from cudabuild.compilers.step import LinkStep
from cudabuild.engine.planning import Plan
from cudabuild.flags.host import parse_host_command
from cudabuild.freshness.link_inputs import static_libraries
from cudabuild.toolchain import libraries


def prebuilt_inputs(plan: Plan) -> list[str]:
    """The objects and archives of others that may end up inside the module."""
    target, cwd = plan.target, plan.cuda.command.cwd
    words = linker_words([*target.tools.linker, *target.link_flags])
    names = [*target.extension.libraries, *values_of(words, "-l")]
    folders = [os.path.join(cwd, f) for f in (*target.library_dirs, *values_of(words, "-L"))]
    named = [*target.objects, *(word for word in words if word.endswith((".a", ".o")))]
    paths = [*(os.path.join(cwd, name) for name in named), *static_libraries(names, folders)]
    return list(dict.fromkeys(os.path.relpath(p, cwd) for p in paths if os.path.isfile(p)))


def link_step(plan: Plan, objects: Sequence[str], *, relocatable: bool) -> LinkStep:
    target = plan.target
    launcher, linker, inherited = split_invocation(target.tools.linker)
    found = _libraries(plan, relocatable)
    cudas = [library for library in found.values() if library]
    folders = (
        *target.extension.library_dirs,
        *target.shared_library_dirs,
        *target.last_library_dirs,
    )
    words = [
        *inherited,
        *objects,
        *target.objects,
        *(f"-L{folder}" for folder in folders),
        *(["-Wl,--enable-new-dtags"] if target.runtime_library_dirs else []),
        *run_path_flags(target.runtime_library_dirs),
        *(f"-l{name}" for name, library in found.items() if not library),
        *("-o", target.module),
        *target.link_flags,
        # Last, so that they also serve the user's own static libraries.
        *(library.path for library in cudas),
        *(f"-l{name}" for name in libraries.STATIC_RUNTIME_NEEDS),
        *run_path_flags(libraries.runtime_paths(cudas, [target.package_depth], target.in_tree)),
    ]
    return LinkStep(
        compiler=linker,
        launcher=launcher,
        command=parse_host_command(words, plan.cuda.command.cwd),
        target=target.extension.name,
        slot=str(plan.folder / "link"),
        output=target.module,
        depends=target.depends,
    )


def _libraries(plan: Plan, relocatable: bool) -> dict[str, libraries.Library | None]:
    """CUDA's own by their files; the linker finds the others."""
    target, command = plan.target, plan.cuda.command
    names = [*target.extension.libraries, *(["cudadevrt"] if relocatable else [])]
    wanted = command.last("-cudart")
    if wanted != "none" and not {"cudart", "cudart_static"}.intersection(names):
        names.append("cudart" if wanted == "shared" else "cudart_static")
    found = {}
    for name in names:
        # LDFLAGS may reach another toolkit, as in a conda environment; the runtime must be nvcc's.
        is_runtime = name.startswith(("cudart", "cudadevrt"))
        named = target.extension.library_dirs if is_runtime else target.library_dirs
        folders = [os.path.join(command.cwd, folder) for folder in named]
        found[name] = libraries.find_library(name, plan.cuda.toolkit, folders)
    return found
