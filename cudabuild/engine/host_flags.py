"""The host compiler's flags, for an extension's C++ and C files and the host side of .cu files."""

import itertools
import os
import re

from msgspec.structs import replace

from cudabuild.engine.needs import LIMITED_API_HEADERS, Needs
from cudabuild.engine.target import Target
from cudabuild.flags import additions
from cudabuild.settings.config import Arg, Config, args_from
from cudabuild.settings.loading import shell_args
from cudabuild.settings.model import Extension

_USERS_VARIABLES = ("CFLAGS", "CXXFLAGS", "CPPFLAGS")
# Macros that a binding library and its modules must agree on.
_SHARED_MACRO = re.compile(r"(?:NB_|Py_|_GLIBCXX|_LIBCPP)")


def for_every_source(extension: Extension, needs: Needs, config: Config, cwd: str) -> list[Arg]:
    """What follows the defaults, whatever the language. Where two disagree, the later wins."""
    owner = f"the extension {extension.name}"
    # It stands in for Python.h, and setuptools has put Python's folder among the extension's.
    first = [folder for folder in needs.include_dirs if folder == LIMITED_API_HEADERS]
    folders = dict.fromkeys([*first, *extension.include_dirs, *needs.include_dirs])
    macros = (*needs.macros, *extension.macros)
    return [
        *args_from("cudabuild", *(w for f in needs.system_dirs for w in ("-isystem", f))),
        *additions.preprocessor_args(),
        *args_from("cudabuild", *(f"-I{folder}" for folder in folders)),
        *args_from(f"define-macros of {owner}", *(f"-D{macro}" for macro in macros)),
        *additions.host_settings_args(config, cwd),
        *args_from(f"cxx-flags of {owner}", *extension.cxx_flags),
    ]


def host_flags(
    target: Target, needs: Needs, inherited: list[str], config: Config, cwd: str
) -> list[str]:
    """`inherited` are those of the target's compiler command: Python's and the user's."""
    shared = for_every_source(target.extension, needs, config, cwd)
    return [
        *_defaults(needs, inherited, config),
        # setuptools has put the variables into `inherited`, and a header may be forced only once.
        *(
            a.text
            for a in shared
            if a.origin not in _USERS_VARIABLES or a.text not in _joined(inherited)
        ),
        *target.host_only_flags,
    ]


def runtime_flags(
    target: Target, needs: Needs, inherited: list[str], config: Config, cwd: str
) -> list[str]:
    """Without what differs from module to module, so that they can share its object."""
    macros = list(filter(_SHARED_MACRO.match, (*needs.macros, *target.extension.macros)))
    extension = replace(target.extension, include_dirs=[], define_macros=[*macros])
    common = replace(target, extension=extension), replace(needs, macros=[])
    return [*host_flags(*common, inherited, config, cwd), *needs.runtime_flags]


def for_c(flags: list[str]) -> list[str]:
    return [flag for flag in flags if not re.match(r"-std=(c|gnu)\+\+", flag)]


def _defaults(needs: Needs, inherited: list[str], config: Config) -> list[str]:
    users = (arg.text for n in _USERS_VARIABLES for arg in shell_args(os.environ.get(n, ""), n))
    asked = {*users, *(["-g"] if config.settings.profile == "lineinfo" else [])}
    # Python's own -g makes a pybind11 file half as slow again to compile.
    kept = (flag for flag in inherited if flag in asked or not re.fullmatch(r"-g\d?", flag))
    asserts = ["-UNDEBUG"] if config.settings.profile == "debug" else []
    # setuptools drops Python's -O when CXXFLAGS is set.
    return [needs.standard, "-O3", *kept, *asserts]


def _joined(flags: list[str]) -> set[str]:
    """Each flag, also with the next word as its value."""
    return {*flags, *map("".join, itertools.pairwise(flags))}
