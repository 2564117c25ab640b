"""The preprocessor's stages, which are reused together or not at all."""

import os
import re
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from cudabuild._util import files
from cudabuild.compilers.stages.plan import Stage
from cudabuild.compilers.stages.runner import Runner
from cudabuild.flags.command import Command
from cudabuild.freshness.dependencies import read_depfile
from cudabuild.freshness.fingerprint import why_stale
from cudabuild.freshness.header_search import Lookups, with_passed_over
from cudabuild.freshness.tree import Tree, digests_since

_NAME = "preprocess"
_FILE_MARKER = re.compile(rb'\n# 1 "([^<\n][^\n]*?)"')


class Preprocessing:
    def __init__(self, stages: Sequence[Stage], runner: Runner) -> None:
        self._stages = sorted(stages, key=lambda stage: stage.position)
        self._runner, self._started = runner, time.time()
        self._outputs = [str(runner.path(stage.outputs[0])) for stage in self._stages]
        self._asked = runner.asked([stage.text for stage in self._stages])
        self._earlier = runner.last(_NAME)
        if (then := self._earlier) and why_stale(
            then.fingerprint, Tree().now(then.fingerprint, self._asked)
        ):
            self._earlier = None
            runner.forget(_NAME)

    def update(self, stage: Stage) -> None:
        if self._earlier:
            self._runner.reuse(stage, self._earlier.said[self._stages.index(stage)])
        else:
            self._runner.run(stage)

    def conclude(
        self, command: Command, depfile: str, output: str, lookups: Callable[[list[str]], Lookups]
    ) -> None:
        """Write the header list as nvcc does, from the line markers."""
        texts = (b"\n" + self._runner.path(path).read_bytes() for path in self._outputs)
        marked = (os.fsdecode(name) for text in texts for name in _FILE_MARKER.findall(text))
        # With -g, gcc also marks its working folder.
        read = [
            n.replace(" ", "\\ ") for n in dict.fromkeys([*command.inputs, *marked]) if n[-1] != "/"
        ]
        rule = f"{command.last('-MT') or output} : " + " \\\n    ".join(read) + "\n"
        phony = (f"\n{name}:\n" for name in read[1:] if command.find("-MP"))
        files.write(self._runner.path(depfile), rule + "".join(phony))
        if self._earlier:
            return
        paths = read_depfile(depfile, command.cwd)
        if (found := lookups(paths)).hides_names:
            return  # so the preprocessor runs each time
        inputs, source = digests_since([*paths, *found.unlisted], self._started), paths[0]
        search = with_passed_over(found.search(), inputs, source, None, self._started)
        made = replace(
            self._asked,
            inputs=inputs,
            links=found.links(),
            source=source,
            search=search,
            outputs=self._runner.digests(self._outputs),
        )
        said = [self._runner.said[stage.position] for stage in self._stages]
        self._runner.remember(_NAME, made, said)
