"""The flags for an extension's C++ and C files."""

import os
import re

from cudabuild.engine.cuda_flags import CudaPlan, include_dirs, macros_of
from cudabuild.engine.target import Target
from cudabuild.flags import additions
from cudabuild.settings.config import Config
from cudabuild.settings.loading import shell_args

_USERS_VARIABLES = ("CFLAGS", "CXXFLAGS", "CPPFLAGS")


def host_flags(
    target: Target, inherited: list[str], cuda: CudaPlan, config: Config, *, is_c: bool
) -> list[str]:
    """`inherited` are those of the target's compiler command: Python's and the user's."""
    extension, profile = target.extension, config.settings.profile
    users = (arg.text for n in _USERS_VARIABLES for arg in shell_args(os.environ.get(n, ""), n))
    # Python's own -g makes a pybind11 file half as slow again to compile.
    keeps_g = "-g" in users or profile == "lineinfo"
    # Debian's toolkit lives in /usr/include, which as -isystem would break libstdc++.
    cudas = (f for f in (*cuda.toolkit.include_dirs, *cuda.library_headers) if f != "/usr/include")
    flags = [
        additions.STANDARD,
        "-O3",  # setuptools drops Python's flags when CXXFLAGS is set
        *(flag for flag in inherited if flag != "-g" or keeps_g),
        *(f"-I{folder}" for folder in include_dirs(extension)),
        *(word for folder in cudas for word in ("-isystem", folder)),
        *(f"-D{macro}" for macro in macros_of(extension)),
        *(["-UNDEBUG"] if profile == "debug" else []),
        *additions.host_settings_flags(config, cuda.command.cwd),
        *extension.cxx_flags,
        *target.host_only_flags,
    ]
    return [flag for flag in flags if not (is_c and re.match(r"-std=(c|gnu)\+\+", flag))]
