"""BuildExt."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import setuptools
from msgspec.structs import replace
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError as SetuptoolsCompileError
from setuptools.errors import SetupError

from cudabuild._util import files
from cudabuild._util.errors import CudabuildError
from cudabuild.console import messages
from cudabuild.integrations.setuptools import linking, planning, sdist
from cudabuild.integrations.setuptools.extension import CudaExtension, to_table
from cudabuild.integrations.setuptools.session import Session, config_for_a_build
from cudabuild.report.model import Gap
from cudabuild.settings.config import Config
from cudabuild.settings.loading import load_config

# The dot keeps setuptools' package discovery from following the links inside.
WORKSPACE = "cudabuild.cache"

_OPTIONS = [
    ("cuda-report", None, "print each kernel's figures, and write report.md and report.html"),
    ("cuda-check", None, "fail if a kernel spills more than the baseline allows"),
    ("cuda-report-dir=", None, "where the reports go"),
    ("cuda-baseline=", None, "the baseline file"),
    ("cuda-archs=", None, "GPU architectures, such as 80,90a,120+PTX"),
    ("cuda-profile=", None, "release, lineinfo or debug"),
]
_OPTION_NAMES = [name.rstrip("=") for name, _, _ in _OPTIONS]


class BuildExt(build_ext):
    """A build_ext that builds each CudaExtension, and leaves other extensions to setuptools."""

    user_options = [*build_ext.user_options, *_OPTIONS]  # noqa: RUF012 (setuptools' protocol)
    boolean_options = [*build_ext.boolean_options, "cuda-report", "cuda-check"]  # noqa: RUF012

    # Class-level defaults survive a subclass that skips our initialize_options.
    cuda_report = cuda_check = cuda_report_dir = cuda_baseline = cuda_archs = cuda_profile = None
    _session: Session | None = None
    _in_tree = False

    def run(self) -> None:
        self._in_session(super().run)

    def build_extensions(self) -> None:
        # A subclass may still edit an extension in build_extension; then each waits its turn.
        if self._session and type(self).build_extension is BuildExt.build_extension:
            plans = [self._plan(ext) for ext in self._cuda_extensions() if not ext.optional]
            self._session.compile([step for plan in plans for step in plan.steps])
        super().build_extensions()

    def build_extension(self, ext: setuptools.Extension) -> None:
        if not isinstance(ext, CudaExtension):
            super().build_extension(ext)
            return
        try:
            self._in_session(lambda: self._build_cuda_extension(ext))
        except CudabuildError as error:
            if not ext.optional or not self._session:
                raise
            Path(self.get_ext_fullpath(ext.name)).unlink(missing_ok=True)  # or it would be shipped
            self._session.gaps.append(
                Gap(reason=f"the optional extension {ext.name} was not built")
            )
            raise SetuptoolsCompileError(str(error)) from error

    def swig_sources(self, sources: Any, extension: setuptools.Extension) -> Any:
        # The one public call of setuptools' own build_extension before it compiles.
        if isinstance(extension, CudaExtension):
            raise CudabuildError(
                f"the project's build_ext class went past cudabuild to build {extension.name}",
                "call super().build_extension(ext) there, and not a base class by its name",
            )
        return super().swig_sources(sources, extension)  # type: ignore[no-untyped-call]

    def copy_extensions_to_source(self) -> None:
        # setuptools copies only over an older file, and the one in place may be another build's.
        for ext in self._cuda_extensions():
            in_place = self.get_ext_fullpath(ext.name)
            if files.file_digest(self._in_build_lib(ext)) != files.file_digest(in_place):
                Path(in_place).unlink(missing_ok=True)
        super().copy_extensions_to_source()

    def get_source_files(self) -> list[str]:
        everything = self.extensions
        self.extensions = [ext for ext in everything if not isinstance(ext, CudaExtension)]
        try:
            shipped = list(super().get_source_files())
        finally:
            self.extensions = everything
        try:
            for ext in self._cuda_extensions():
                table, cxx_only = to_table(ext)
                whole = replace(
                    table,
                    include_dirs=[*table.include_dirs, *map(str, self.include_dirs or ())],
                    cxx_flags=[*table.cxx_flags, *cxx_only],
                )
                shipped += sdist.files_to_ship(
                    whole, map(str, ext.depends), load_config(environ={})
                )
        except CudabuildError as error:
            raise SetupError(f"cudabuild: {error}") from None
        return shipped

    def _in_session(self, action: Callable[[], None]) -> None:
        if self._session or not self._cuda_extensions():
            action()
        elif status := messages.guarded(lambda: self._run_session(action)):
            raise SystemExit(status)

    def _run_session(self, action: Callable[[], None]) -> int:
        build_command: Any = self.get_finalized_command("build")
        workspace = Path(build_command.build_base, WORKSPACE).resolve()
        jobs = os.cpu_count() if self.parallel is True else self.parallel
        self._in_tree = bool(self.inplace or self.editable_mode)
        session = self._session = Session(self._config(), workspace, jobs, bool(self.force))
        script = self.distribution.script_name
        sources = [str(source) for ext in self._cuda_extensions() for source in ext.sources]
        try:
            with session.building(os.fspath(script) if script else None, sources):
                action()
                self._track_modules(workspace)
        finally:
            self._session = None
        return session.status

    def _track_modules(self, workspace: Path) -> None:
        if self.editable_mode:  # its build_lib is temporary
            return
        every = [*self.extensions, *(self.distribution.ext_modules or ())]
        built = {os.path.abspath(self._in_build_lib(ext)) for ext in every}
        for_wheel = "bdist_wheel" in self.distribution.have_run
        linking.track_modules(built, self.build_lib, workspace, for_wheel=for_wheel)

    def _in_build_lib(self, ext: setuptools.Extension) -> str:
        package = self.get_ext_fullname(ext.name).split(".")[:-1]
        name = os.path.basename(self.get_ext_fullpath(ext.name))
        return os.path.join(self.build_lib, *package, name)

    def _config(self) -> Config:
        given = ((name, getattr(self, name.replace("-", "_"))) for name in _OPTION_NAMES)
        options = [(n.removeprefix("cuda-"), str(v), f"--{n}") for n, v in given if v is not None]
        return config_for_a_build(options)

    def _cuda_extensions(self) -> list[CudaExtension]:
        return [ext for ext in self.extensions or () if isinstance(ext, CudaExtension)]

    def _plan(self, ext: CudaExtension) -> planning.Plan:
        assert self._session
        table, cxx_only = to_table(ext, self.compiler)
        plan = planning.plan_extension(
            replace(table, cxx_flags=[*table.cxx_flags, "-g"]) if self.debug else table,
            cxx_only,
            [str(path) for path in ext.depends],
            planning.host_compilers(self.compiler),
            self._session.config,
            self._session.workspace,
        )
        self._session.announce(plan)
        return plan

    def _build_cuda_extension(self, ext: CudaExtension) -> None:
        assert self._session
        with self._session.turn:
            self._compile_and_link(ext, self._session)

    def _compile_and_link(self, ext: CudaExtension, session: Session) -> None:
        plan = self._plan(ext)
        session.compile(plan.steps)
        statics = linking.static_inputs(ext, self.compiler)
        device_link = planning.device_link_step(plan, session.records(plan.steps), statics)
        steps = [*plan.steps, *([device_link] if device_link else [])]
        session.compile(steps)
        objects = [step.output or "" for step in steps]
        depth = self.get_ext_fullname(ext.name).count(".")
        plain = linking.as_plain_extension(
            ext, plan, objects, depth=depth, relocatable=bool(device_link), in_tree=self._in_tree
        )
        module = self.get_ext_fullpath(ext.name)
        memory = linking.LinkMemory(plain, plan, self.compiler, statics)
        if self.force or not memory.is_current(module):
            Path(module).unlink(missing_ok=True)
            Path(module).parent.mkdir(parents=True, exist_ok=True)
            super().build_extension(plain)
            memory.remember(module)


def with_cuda_support(command: type[Any]) -> type[BuildExt]:
    """A project's own build_ext class, with ours beneath it."""
    if issubclass(command, BuildExt):
        return command
    if issubclass(BuildExt, command):
        return BuildExt

    class build_ext(command, BuildExt):  # type: ignore[misc]
        user_options = [*command.user_options, *_OPTIONS]  # noqa: RUF012
        boolean_options = [*command.boolean_options, "cuda-report", "cuda-check"]  # noqa: RUF012

        def run(self) -> None:
            # Their run may call setuptools' by name, and so step over ours.
            self._in_session(super().run)

    return build_ext
