"""What CMake's configure step leaves in the build tree for the build steps to read."""

import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from cudabuild._util import files
from cudabuild._util.errors import CudabuildError
from cudabuild._util.paths import is_within
from cudabuild.settings.config import Config
from cudabuild.settings.loading import load_config, load_report_place


class Project(Struct, frozen=True, kw_only=True):
    source_dir: str
    binary_dir: str
    defines: dict[str, str]  # CMake's CUDABUILD_* variables
    environment: dict[str, str]  # the CUDABUILD_* and arch variables while configuring
    nvcc: str = ""
    host_compiler: str = "gcc"
    targets: list[str] = []

    def configure_inputs(self) -> list[str]:
        """The scripts and templates after whose change the build tool would configure again."""
        binary, names = Path(self.binary_dir), []
        for path in (binary / "build.ninja", *binary.glob("CMakeFiles/common.ninja")):
            if path.is_file() and (rule := re.search(r": RERUN_CMAKE .*", path.read_text())):
                words = re.findall(r"(?:\$.|\S)+", rule[0])
                names += [re.sub(r"\$(.)", r"\1", word) for word in words]
        if (path := binary / "CMakeFiles/Makefile.cmake").is_file():
            listed = path.read_text().partition("CMAKE_MAKEFILE_DEPENDS")[2].partition("  )")[0]
            names += re.findall(r'"(.*)"', listed)
        in_source = is_within(self.source_dir, binary)
        paths = (os.path.normpath(binary / name) for name in names)
        own = (p for p in paths if in_source or not is_within(p, binary))
        return [
            p
            for p in own
            if not re.search(r"/CMakeFiles/|/CMakeCache.txt$|/pyproject.toml$|/cudabuild.cache/", p)
        ]

    def config(self) -> Config:
        environ = {**self.environment, **os.environ}
        return load_config(start=Path(self.source_dir), environ=environ, defines=self.defines)

    def report_place(self) -> Config:
        environ = {**self.environment, **os.environ}
        return load_report_place(start=Path(self.source_dir), environ=environ, defines=self.defines)

    @property
    def owner(self) -> object:
        """Of its records. All trees of a project share them, so the last build counts."""
        return "cmake", self.source_dir


class Target(NamedTuple):
    """One target in one configuration."""

    name: str
    file: str
    archs: str
    objects: list[str]


class Workspace:
    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self.stamp = self.path / "stamp"

    def save(self, project: Project) -> None:
        files.save(self.path / "project.json", project)

    def project(self) -> Project:
        if project := files.load_cached(self.path / "project.json", Project):
            return project
        raise CudabuildError(f"{self.path} is missing or damaged", "configure the CMake tree again")

    def targets(self, project: Project, configuration: str) -> list[Target]:
        folder = self.path / "targets"
        return [_read_target(folder / f"{name}-{configuration}.txt") for name in project.targets]

    def described(self, kind: Literal["targets", "libraries"]) -> list[Target]:
        """In every configuration: the instrumented targets, or the libraries that are not."""
        return [_read_target(path) for path in self.path.glob(f"{kind}/*.txt")]

    def slot(self, output: str, config: Config) -> Path:
        """Outside CMakeFiles, which scikit-build-core empties for each new isolated environment."""
        profile = config.settings.profile or "release"
        return self.path / "objects" / files.digest(os.path.realpath(output), profile)

    def link_slot(self, target: str, output: str) -> Path:
        return self.path / "device-links" / target / files.digest(os.path.realpath(output))

    def link_slots(self, target: str) -> list[Path]:
        """One for each configuration that has been linked."""
        return sorted((self.path / "device-links" / target).glob("*"))


def _read_target(path: Path) -> Target:
    file, archs, *objects = os.fsdecode(path.read_bytes()).split("\n")
    paths = [os.path.realpath(name) for name in objects if name]
    return Target(path.stem.rpartition("-")[0], file and os.path.realpath(file), archs, paths)
