"""Link objects into a module or program with the host compiler."""

import os
import re
from pathlib import Path

from cudabuild._util import process
from cudabuild.compilers import diagnosis
from cudabuild.compilers.step import LinkStep, Outcome
from cudabuild.freshness.link_inputs import read_by_link

# The linker adds these to the compiler's own folders.
_LINKERS_FOLDERS = ("/usr/local/lib64", "/usr/local/lib")
_MOVES_THE_SEARCH = ("--sysroot", "--target", "--gcc-toolchain", "-B", "-m")


def run_linker(step: LinkStep) -> Outcome:
    command = step.command
    output = Path(command.cwd, step.output)
    output.unlink(missing_ok=True)  # or a failed link would leave the last module standing
    output.parent.mkdir(parents=True, exist_ok=True)
    done = process.run([*step.launcher, step.compiler, *command.argv], cwd=command.cwd)
    outcome = Outcome(
        status=done.status, stdout=done.stdout, stderr=done.stderr, peak_bytes=done.peak_bytes
    )
    if done.status:
        outcome.advice = diagnosis.diagnose(done.status, done.output, None)
    else:
        outcome.dependencies, outcome.search = read_by_link(command, _searched_unasked(step))
    return outcome


def _searched_unasked(step: LinkStep) -> list[str]:
    flags = [word for word in step.command.argv if word.startswith(_MOVES_THE_SEARCH)]
    argv = [*step.launcher, step.compiler, "-print-search-dirs", *flags]
    said = process.run(argv, cwd=step.command.cwd, env={"LC_ALL": "C"}).stdout
    listed = os.pathsep.join(re.findall(r"^libraries: =?(.*)", said, re.MULTILINE))
    folders = (*filter(None, listed.split(os.pathsep)), *_LINKERS_FOLDERS)
    return list(dict.fromkeys(map(os.path.realpath, folders)))
