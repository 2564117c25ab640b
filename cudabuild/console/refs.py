"""Measure a project as it was at a git ref, in the user's cache."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cudabuild._util import files, git, read_log
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import PACKAGE, is_within, user_cache
from cudabuild._util.user_cache import holding, note_growth
from cudabuild.console import checkout_leaks, messages
from cudabuild.console.quiet_build import QuietBuild
from cudabuild.engine.project_measure import OWN_TREE, WITHOUT_CONCLUSION, measure_project
from cudabuild.engine.reporting import read_folder
from cudabuild.measure.assemble import with_derived
from cudabuild.report.model import PREBUILT, Report
from cudabuild.report.records import Record
from cudabuild.report.reports import merge
from cudabuild.settings.config import Config
from cudabuild.settings.loading import ROOT_VARIABLE, load_config


class RefReport(NamedTuple):
    folders: list[str]  # one for each set of archs
    report: Report
    added_archs: list[str]  # that the ref's own settings do not ask for


def is_ref(name: str, config: Config) -> bool:
    if name == "-" or not os.path.exists(name):
        return name != "-"
    if not name.startswith(("./", "../", "/")) and git.names_a_commit(config.root, name):
        raise CudabuildError(
            f"{name} is both a file and a git ref",
            f"write ./{name} for the file, or {name}~0 for the ref",
        )
    return False


class Ref:
    """The merge base of HEAD and a ref."""

    def __init__(self, name: str, config: Config) -> None:
        self._config, self._top = config, git.top_of(config.root, name)
        self._commit = git.merge_base(self._top, name)
        self.label = f"the merge base with {name}, {self._commit[:12]}"

    def step_back_from(self, report: Report) -> None:
        """A commit always passes against itself, as on a push to main."""
        if self._commit != git.head(self._top) or git.changed_files(self._top, self._commit):
            return
        read = (path for info in report.objects for path in (*info.inputs, *report.inputs))
        is_clean = git.untracked_files(self._top).isdisjoint(map(self._whole_path, read))
        if is_clean and (parent := git.first_parent(self._top, self._commit)):
            messages.say(f"{self.label}, is this very commit, so its first parent takes its place")
            self._commit, self.label = parent, f"the first parent, {parent[:12]}"

    def has_changed(self, path: str) -> bool:
        """`path` is relative to the project."""
        whole = Path(self._whole_path(path))
        return any(str(each) in self._changed for each in (whole, *whole.parents))

    def has_file(self, path: str) -> bool:
        """After `measure`."""
        return (self._root / path).exists()

    def measure(self, like: Report, records: Sequence[Record]) -> RefReport:
        """With the nvcc and archs of `like`. It compiles only what is not current."""
        inside = self._config.root.relative_to(self._top)
        with holding(user_cache() / "refs" / files.digest(self._commit, str(inside))) as home:
            submodules = self._export(home)
            builds = _Builds(self, self._config, home, inside, self._variables(home, records))
            self._root = builds.root
            try:
                measured = self._with_all_archs(builds, like)
            finally:
                note_growth(home, self._config.settings.cache_size_mb)
            if not measured:
                builds.output.show()
                fix = "compare with a ref that builds, a report, a wheel or a baseline file"
                if submodules:
                    fix = f"fetch that commit of the submodule {submodules[0]}, or {fix}"
                cause = f"{self.label}, does not build from its tracked files: {builds.why}"
                raise CudabuildError(cause, fix)
            checkout = checkout_leaks.Checkout(self._top, self._changed, like, self._config)
            read = checkout_leaks.files_read(measured.folders, builds.log, builds.root)
            checkout_leaks.refuse(read, checkout, home, self.label)
        return measured

    def _with_all_archs(self, builds: "_Builds", like: Report) -> RefReport | None:
        words = _archs_of(like)
        may_differ = self._config.settings.gpus or any(
            map(self.has_changed, (*like.inputs, "pyproject.toml", "setup.py", "CMakeLists.txt"))
        )
        own = builds.add([] if may_differ else words)
        built = {arch for info in own.objects for arch in info.archs} if own else set()
        lacking = [word for word in words if word.startswith("sm_") and word not in built]
        if own and not own.objects:  # it had no CUDA sources
            lacking = []
        is_done = not lacking or ((own or may_differ) and builds.add(lacking))
        for arch in lacking if not is_done and len(lacking) > 1 else ():
            builds.add([arch])
        if not builds.reports:
            return None
        report = with_derived(merge(builds.reports), self._config.settings)
        return RefReport(builds.folders, report, lacking if own else [])

    @cached_property
    def _changed(self) -> set[str]:
        return git.changed_files(self._top, self._commit) | git.untracked_files(self._top)

    def _whole_path(self, path: str) -> str:
        return os.path.normpath(self._config.root / path)

    def _variables(self, home: Path, records: Sequence[Record]) -> dict[str, str | None]:
        """Paths into the checkout, as in CPATH=$PWD/include, lead to the ref's own files."""
        tree = home / "tree"

        def counterpart(path: str) -> str | None:
            is_here = is_within(path, self._top) and not is_within(path, tree)
            twin = tree / os.path.relpath(path, self._top)
            return os.path.normpath(twin) if is_here and twin.exists() else None

        paths = re.compile(rf"""{re.escape(str(self._top))}(?![\w.-])[^\s:;,'"]*""")
        moved = {
            name: paths.sub(lambda found: counterpart(found[0]) or found[0], value)
            for name, value in os.environ.items()
            if paths.search(value) and not name.startswith(("GIT", "XDG_", "HOME"))
        }
        # An editable install puts the checkout on Python's path.
        entries = (os.path.realpath(entry) for entry in sys.path)
        editable = (counterpart(entry) or "" for entry in entries if entry != str(PACKAGE.parent))
        python_path = [moved.get("PYTHONPATH", os.environ.get("PYTHONPATH", "")), *editable]
        compilers = {r.replay.nvcc for r in records if r.replay and os.path.exists(r.replay.nvcc)}
        return {
            **moved,
            **read_log.environment(home / "read.log", python_path),
            **({"CUDABUILD_NVCC": compilers.pop()} if len(compilers) == 1 else {}),
            **git.WITHOUT_A_HOOKS_VARIABLES,
            **WITHOUT_CONCLUSION,
            "GIT_CEILING_DIRECTORIES": str(home),
            "SETUPTOOLS_SCM_PRETEND_VERSION": "0",  # the files come without their history
        }

    def _export(self, home: Path) -> list[str]:
        """Returns the submodules that this checkout does not have."""
        if (missing := files.load_cached(home / "missing.json", list[str])) != []:
            shutil.rmtree(home / "tree", ignore_errors=True)
            missing = git.export(self._top, self._commit, home / "tree")
            files.save(home / "missing.json", missing)
        return missing or []


class _Builds:
    """Of one ref, each with a report folder of its own."""

    def __init__(
        self, ref: Ref, config: Config, home: Path, inside: Path, env: dict[str, str | None]
    ) -> None:
        self._ref, self._config, self._home, self._env = ref, config, home, env
        self.root, self.log = home / "tree" / inside, home / "read.log"
        self.folders: list[str] = []
        self.reports: list[Report] = []
        self.why, self.output = "", QuietBuild(ref.label, config)
        self.log.write_bytes(b"")

    def add(self, archs: Sequence[str]) -> Report | None:
        """None if it fails. With no `archs`, for its own."""
        folder = self._home / f"report-{files.digest(archs)}"
        env = self._env | {ROOT_VARIABLE: str(self.root), "CUDABUILD_REPORT_DIR": str(folder)}
        env |= {"CUDABUILD_ARCHS": " ".join(archs)} if archs else {}
        real = " ".join(arch for arch in archs if arch.startswith("sm_"))
        self.output = QuietBuild(self._ref.label + (f", for {real}" if real else ""), self._config)
        try:
            environ = {n: text for n, text in {**os.environ, **env}.items() if text is not None}
            config = load_config(environ=environ)
            with self.output:
                status = measure_project(
                    config, env, tree=self.root / OWN_TREE, output=self.output.add
                )
            self.why = "its messages are above"
        except CudabuildError as error:
            status, self.why = 1, error.cause.replace(str(self.root), "it")
        if status:
            return None
        self.folders.append(str(folder))
        self.reports.append(read_folder(folder, config, as_built=True))
        return self.reports[-1]


def measure_working_tree(config: Config) -> None:
    """`git status` stays as it is, even where the build's folders are not ignored."""
    for folder in (config.root / "build", config.report_dir):
        if not folder.exists() and is_within(folder, config.root):
            files.write(folder / ".gitignore", "*\n")
    env = {**WITHOUT_CONCLUSION, **git.WITHOUT_A_HOOKS_VARIABLES}
    with QuietBuild("the working tree", config) as output:
        status = measure_project(config, env, tree=config.root / OWN_TREE, output=output.add)
    if status:
        output.show()
        raise CudabuildError("the working tree does not build; its messages are above", "fix that")


def _archs_of(report: Report) -> list[str]:
    """None if they differ from source to source."""
    own = (info for info in report.objects if not (info.source or "").startswith(PREBUILT))
    nvccs = {(*info.archs, *info.ptx) for info in own if info.archs and not info.jit_compiler}
    if not nvccs:
        return sorted({a for info in report.objects if info.jit_compiler for a in info.archs})
    return list(nvccs.pop()) if len(nvccs) == 1 else []
