"""Run one stage, unless its fingerprint shows that its outputs are current."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from cudabuild._util import files, process
from cudabuild.compilers.stages.plan import Stage
from cudabuild.compilers.step import Span
from cudabuild.freshness.fingerprint import Fingerprint, why_stale


class Result(Struct, frozen=True):
    """A successful run, with its messages to repeat."""

    fingerprint: Fingerprint
    said: list[process.Finished]


class StageFailed(Exception):
    pass


class Runner:
    """`tools` is the part of the fingerprint that all stages share."""

    def __init__(
        self, folder: str, cwd: str, env: dict[str, str], tools: Fingerprint, named: Sequence[str]
    ) -> None:
        self.said: dict[int, process.Finished] = {}  # by position
        self.spans: list[Span] = []
        self._folder, self._cwd, self._env, self._tools = Path(cwd, folder), cwd, env, tools
        self._named = named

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

    def update(self, stage: Stage) -> process.Finished:
        asked, then = self.asked([stage.text], stage.inputs), self.last(stage.name)
        if then and not why_stale(
            then.fingerprint, replace(asked, outputs=self.digests(stage.outputs))
        ):
            return self.reuse(stage, then.said[0])
        self.forget(stage.name)
        finished = self.run(stage)
        self.remember(
            stage.name, Result(replace(asked, outputs=self.digests(stage.outputs)), [finished])
        )
        return finished

    def reuse(self, stage: Stage, said: process.Finished) -> process.Finished:
        self.spans.append(Span(stage.name, time.time(), 0, reused=True))
        self.said[stage.position] = said
        return said

    def run(self, stage: Stage) -> process.Finished:
        """Raises StageFailed if it fails, or if nvcc would have stopped before it."""
        if any(done.status for at, done in list(self.said.items()) if at < stage.position):
            raise StageFailed
        finished = self.said[stage.position] = self.attempt(stage)
        if finished.status:
            raise StageFailed
        return finished

    def attempt(self, stage: Stage) -> process.Finished:
        """For a command that is not nvcc's, and whose messages are nobody's concern."""
        for output in map(self.path, stage.outputs):
            output.parent.mkdir(parents=True, exist_ok=True)
            output.unlink(missing_ok=True)
        started = time.time()
        finished = process.run(["/bin/sh", "-c", stage.text], cwd=self._cwd, env=self._env)
        self.spans.append(Span(stage.name, started, time.time() - started))
        return finished

    def last(self, name: str) -> Result | None:
        return files.load_cached(self._record(name), Result)

    def forget(self, name: str) -> None:
        self._record(name).unlink(missing_ok=True)

    def remember(self, name: str, result: Result) -> None:
        files.save(self._record(name), result)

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
