"""What sccache needs to cache nvcc safely, and across checkouts."""

import os
import re
import shlex
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from cudabuild._util import files, process
from cudabuild._util.paths import is_within
from cudabuild.toolchain import variables
from cudabuild.toolchain.compatibility import release_of
from cudabuild.toolchain.discovery import cache_of

FAILURE = re.compile(r"^sccache: (error|caused by|encountered fatal error).*", re.MULTILINE)

_NEWEST_NVCC, _NEWEST_WITH_OUR_HELP = (13, 2), (13, 5)
# Older ones preprocess for the host alone, and so miss an edit under `#if __CUDA_ARCH__`.
_OLDEST_SCCACHE = (0, 9)
# sccache caches each step that `nvcc --dryrun` lists. It makes the source's path absolute, which
# then stands in the preprocessed text and in the front end's arguments, so that no other checkout
# would hit. This nvcc makes those paths relative again. It also moves the option that 13.3 put
# between the front end's input and its output, since sccache finds the input by its position.
_PORTABLE_NVCC = r"""#!/bin/sh
. "${0%/*}/paths"
case " $* " in *" --dryrun "*) ;; *) exec "$nvcc" "$@" ;; esac
plan=$("$nvcc" "$@" 2>&1)
status=$?
base=$(printf '%s' "$base" | sed 's/[].[*^$\\|]/\\&/g')
printf '%s\n' "$plan" | sed \
  -e "/ -E /s|\(\"\(-I\)\{0,1\}\)$base/|\1$way_up|g" \
  -e "s|\(--orig_src_file_name \"\)$base/|\1$way_up|" \
  -e 's/\("[^"]*"\) --simt-only -o /--simt-only \1 -o /' \
  -e 's/\(--orig_src_file_name \("[^"]*"\) --orig_src_path_name\) "[^"]*"/\1 \2/' >&2
exit $status
"""


def why_not(
    launcher: Sequence[str],
    unlisted_inputs: Sequence[str],
    nvcc_version: str,
    *,
    portable: bool = True,
) -> str | None:
    version = _version(next(word for word in launcher if cache_of(word) == "sccache"))
    if not version or release_of(version) < _OLDEST_SCCACHE:
        return (
            f"before 0.9 it can serve stale device code, and this is {version or 'of unknown age'}"
        )
    if release_of(nvcc_version) > (_NEWEST_WITH_OUR_HELP if portable else _NEWEST_NVCC):
        return f"it does not work with nvcc {nvcc_version}" + " and line tables" * (not portable)
    if name := next(iter(variables.values(variables.NVCC_CODE_VARIABLES)), None):
        return f"it may not see a change in {name}"
    if unseen := [path for path in unlisted_inputs if not path.endswith(".rsp")]:
        return f"it may not see a change inside {os.path.basename(unseen[0])}"
    return None


def portable_nvcc(nvcc: str, compilers: object, root: str, cwd: str, folder: Path) -> str:
    """sccache tells compilers apart by content: this names the real ones, and no path."""
    base = root if is_within(cwd, root) else cwd
    paths = {"nvcc": nvcc, "base": base, "way_up": "../" * len(Path(cwd).relative_to(base).parts)}
    home = folder / "sccache" / files.digest(compilers, paths)
    lines = (f"{name}={shlex.quote(path)}\n" for name, path in paths.items())
    files.write_if_changed(home / "paths", "".join(lines))
    files.write_script(home / "nvcc", f"{_PORTABLE_NVCC}# {files.digest(compilers)}\n")
    return str(home / "nvcc")


@cache
def _version(sccache: str) -> str | None:
    found = re.search(r"\d+\.\d+\.\d+", process.run([sccache, "--version"]).stdout)
    return found[0] if found else None
