"""Run a stage, unless its fingerprint shows that its outputs are current."""

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from cudabuild._util import files, process, progress
from cudabuild.compilers.stages.plan import Stage
from cudabuild.compilers.step import NvccStep, Span
from cudabuild.flags.command import Command
from cudabuild.freshness.dependencies import read_depfile
from cudabuild.freshness.fingerprint import Fingerprint, why_stale
from cudabuild.freshness.header_search import Lookups, with_passed_over
from cudabuild.freshness.tree import Tree, digests_since

_PREPROCESS = "preprocess"
_FILE_MARKER = re.compile(rb'\n# 1 "([^<\n][^\n]*?)"')


class Result(Struct, frozen=True):
    """A successful run, with its messages to repeat."""

    fingerprint: Fingerprint
    said: list[process.Finished]
    seconds: float = 0


class StageFailed(Exception):
    pass


class Runner:
    """`tools` is the part of the fingerprint that all stages share."""

    def __init__(
        self, step: NvccStep, folder: str, env: dict[str, str], tools: Fingerprint
    ) -> None:
        cwd = step.command.cwd
        self.said: dict[int, process.Finished] = {}  # by position
        self.spans: list[Span] = []
        self._folder, self._cwd, self._env, self._tools = Path(cwd, folder), cwd, env, tools
        self._named, self._label = step.command.unlisted_inputs, step.label
        self._last_seconds: dict[str, float] = {}

    def path(self, name: str) -> Path:
        return Path(self._cwd, name)

    def digests(self, names: Sequence[str]) -> dict[str, str]:
        return {name: digest for name in names if (digest := files.file_digest(self.path(name)))}

    def asked(self, texts: Sequence[str], inputs: Sequence[str] = ()) -> Fingerprint:
        # A file that a flag names can name others.
        is_named = any(os.path.basename(path) in text for path in self._named for text in texts)
        named = files.digest(self.digests(self._named)) if is_named else ""
        settings = self._tools.settings | {"the files that flags name": named}
        return replace(
            self._tools, flags=list(texts), inputs=self.digests(inputs), settings=settings
        )

    def update(
        self,
        stage: Stage,
        *,
        spare: str = "",
        settings: Mapping[str, str] = {},
        finish: Callable[[], None] = lambda: None,
        give_up: Callable[[], bool] | None = None,
    ) -> None:
        """`spare` are arguments that change no output, once `finish` has run.

        Raises TimeoutError if it gives up.
        """
        asked, then = self.asked([stage.text], stage.inputs), self.last(stage.name)
        asked = replace(asked, settings={**asked.settings, **settings})
        if then and not why_stale(
            then.fingerprint, replace(asked, outputs=self.digests(stage.outputs))
        ):
            self.reuse(stage, then.said[0])
            return
        self.forget(stage.name)
        finished = self.run(stage._replace(text=stage.text + spare), give_up)
        finish()
        self.remember(stage.name, replace(asked, outputs=self.digests(stage.outputs)), [finished])

    def reuse(self, stage: Stage, said: process.Finished) -> None:
        self.spans.append(Span(stage.name, time.time(), 0, reused=True))
        self.said[stage.position] = said

    def run(self, stage: Stage, give_up: Callable[[], bool] | None = None) -> process.Finished:
        """Raises StageFailed if it fails, or if nvcc would have stopped before it."""
        if any(done.status for at, done in list(self.said.items()) if at < stage.position):
            raise StageFailed
        finished = self.said[stage.position] = self.attempt(stage, give_up)
        if finished.status:
            raise StageFailed
        return finished

    def attempt(self, stage: Stage, give_up: Callable[[], bool] | None = None) -> process.Finished:
        """For a command that is not nvcc's, and whose messages are nobody's concern."""
        for output in map(self.path, stage.outputs):
            output.parent.mkdir(parents=True, exist_ok=True)
            output.unlink(missing_ok=True)
        started = time.time()
        name, argv = f"{stage.name} of {self._label}", ["/bin/sh", "-c", stage.text]
        with progress.running(name, self._last_seconds.get(stage.name, 0)):
            finished = process.run(argv, cwd=self._cwd, env=self._env, give_up=give_up)
        self.spans.append(Span(stage.name, started, time.time() - started))
        return finished

    def last(self, name: str) -> Result | None:
        if result := files.load_cached(self._record(name), Result):
            self._last_seconds[name] = result.seconds
        return result

    def forget(self, name: str) -> None:
        self._record(name).unlink(missing_ok=True)

    def remember(self, name: str, made: Fingerprint, said: list[process.Finished]) -> None:
        seconds = sum(span.seconds for span in self.spans if span.name == name)
        files.save(self._record(name), Result(made, said, seconds))

    def as_nvcc_ends(self) -> process.Finished:
        """The messages in the plan's order, up to the first failure."""
        ordered = [self.said[position] for position in sorted(self.said)]
        shown = ordered[: next((n + 1 for n, done in enumerate(ordered) if done.status), None)]
        return process.Finished(
            shown[-1].status if shown else 0,
            "".join(done.stdout for done in shown),
            "".join(done.stderr for done in shown),
            max((done.peak_bytes for done in ordered), default=0),
        )

    def _record(self, name: str) -> Path:
        return self._folder / f"{files.digest(name)}.json"


class Preprocessing:
    """The preprocessor's stages, which are reused together or not at all."""

    def __init__(self, stages: Sequence[Stage], runner: Runner) -> None:
        self._stages = sorted(stages, key=lambda stage: stage.position)
        self._runner, self._started = runner, time.time()
        self._outputs = [str(runner.path(stage.outputs[0])) for stage in self._stages]
        self._asked = runner.asked([stage.text for stage in self._stages])
        self._earlier = runner.last(_PREPROCESS)
        if (then := self._earlier) and why_stale(
            then.fingerprint, Tree().now(then.fingerprint, self._asked)
        ):
            self._earlier = None
            runner.forget(_PREPROCESS)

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
        self._runner.remember(_PREPROCESS, made, said)
