"""Compile a recorded source again, for one arch, in a folder of our own."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cudabuild._util import process
from cudabuild._util.argv import PATH_ARGUMENT
from cudabuild._util.errors import CompileError, CudabuildError
from cudabuild._util.paths import CSRC, installed, split_installed
from cudabuild.compilers import diagnosis
from cudabuild.flags.command import parse_command
from cudabuild.measure import cubin, names, rows
from cudabuild.measure.attribution import one_run
from cudabuild.report.model import Function, release_name
from cudabuild.report.records import Record
from cudabuild.settings.config import Config, args_from
from cudabuild.toolchain import discovery
from cudabuild.toolchain.toolkit import Toolkit, identify
from cudabuild.toolchain.variables import WITHOUT_FLAG_VARIABLES


class Measured(NamedTuple):
    row: Function
    symbol: str  # as mangled in this compile
    folder: Path  # holds the cubin and the PTX


class Scratch:
    def __init__(self, row: Function, record: Record, config: Config, folder: Path) -> None:
        assert record.replay
        replay = record.replay
        self._row, self._folder, self._numbers = row, folder, itertools.count()
        self._missing: list[str] = []
        self.relocatable = record.relocatable

        def here(text: str) -> str:
            return text.replace(replay.root, config.root_folder) if replay.root != "/" else text

        cwd = here(replay.cwd)
        self.cwd = cwd if os.path.isdir(cwd) else config.root_folder
        self.source = os.path.normpath(os.path.join(cwd, here(replay.source)))
        if not os.path.isfile(self.source):
            raise CudabuildError(
                f"{self.source} no longer exists", "build again, and keep the build folder"
            )
        words = [self._installed_here(here(word)) for word in replay.flags]
        self.command = parse_command(args_from("the recorded flags", *words), self.cwd, {})
        host = self.command.host_compiler
        self.toolkit = _toolkit(replay.nvcc, record.info.toolkit, host, config)

    def compile(
        self, *, flags: Sequence[str] | None = None, header: str = "", ptx: str = ""
    ) -> Measured:
        """`header` is included first; `ptx` takes the place of the source."""
        row, folder = self._row, self._folder / str(next(self._numbers))
        folder.mkdir()
        source, words = self.source, list(self.command.argv if flags is None else flags)
        if header:
            (folder / "edit.h").write_text(header)
            words = ["-include", str(folder / "edit.h"), *words]
        if ptx:
            source = str(folder / "edited.ptx")
            Path(source).write_bytes(os.fsencode(ptx))
            words = parse_command(args_from("", *words), self.cwd, {}).without("-x").argv
        arch, virtual = row.arch or "", row.virtual_arch or ""
        words += [f"-gencode=arch={virtual},code={arch}", "-cubin", "-Xptxas=-v", "-w"]
        words += [] if self.command.find("-G", "-lineinfo") else ["-lineinfo"]
        words += ["-rdc=true"] if self.relocatable else []
        words += ["--keep", "--keep-dir", str(folder), source, "-o", str(folder / "out.cubin")]
        # The variables' flags are in the record already.
        done = process.run([self.toolkit.nvcc, *words], cwd=self.cwd, env=WITHOUT_FLAG_VARIABLES)
        if done.status:
            fix = (
                f"install what the build had: pip install {' '.join(self._missing)}"
                if self._missing
                else ""
            )
            advice = diagnosis.diagnose(done.status, done.output, self.toolkit.version) or ""
            raise CompileError(
                f"nvcc could not compile {row.source} again:\n{done.output}{advice}", fix, status=2
            )
        return self._measured(done.output, folder)

    def _measured(self, log: str, folder: Path) -> Measured:
        row = self._row
        stand_alone = self.relocatable or bool(self.command.find("-G"))
        found = one_run(log, row.arch or "", None, stand_alone=stand_alone)
        binary = (folder / "out.cubin").read_bytes()
        cubin.complete([found] if found else [], binary)
        blocks = [*found.kernels, *found.functions] if found else []
        exact = [b for b in blocks if names.stable_mangled(b.mangled) == row.mangled]
        # CUB's names hold the arch list, which is shorter here than in the build.
        alike = [
            b
            for b in blocks
            if names.readable(names.stable_mangled(b.mangled)) == names.readable(row.mangled)
        ]
        if not (block := next(iter(exact or alike), None)):
            raise CudabuildError(f"{row.name} is no longer in {row.source}", "build again")
        place = rows.Place(
            source=row.source,
            target=row.target,
            arch=row.arch,
            virtual_arch=row.virtual_arch,
            toolkit=release_name(self.toolkit.version),
            optimized=row.optimized,
        )
        if "register" not in block.fields:
            return Measured(rows.function_row(block, place), block.mangled, folder)
        bounds = cubin.launch_bounds(binary)
        threads = bounds.get(cubin.bounds_key(row.arch or "", block.mangled))
        return Measured(rows.kernel_row(block, place, launch_bounds=threads), block.mangled, folder)

    def _installed_here(self, word: str) -> str:
        """An isolated build's packages are gone, so look for them in this environment."""
        match = PATH_ARGUMENT.fullmatch(word)
        if not match or os.path.exists(match[2]) or not (inside := split_installed(match[2])):
            return word
        if found := installed(inside[1]):
            return match[1] + str(found[0])
        package = inside[1].split("/")[0]
        if package == "cudabuild":
            return match[1] + str(CSRC)
        self._missing.append("cuda-toolkit[cublas]" if package == "nvidia" else package)
        return word


def _toolkit(recorded: str, version: str | None, host: str, config: Config) -> Toolkit:
    """Another release allocates registers differently, so only the build's own will do."""
    named = [discovery.find_nvcc(config).path] if config.settings.nvcc else []
    for nvcc in (recorded, *named, *(found.path for found in discovery.every_nvcc())):
        try:
            toolkit = identify(nvcc, host)
        except CudabuildError:
            continue
        if release_name(toolkit.version) == release_name(version):
            return toolkit
    raise CudabuildError(
        f"the build used nvcc {version} with {host}, which is no longer here",
        f'pip install "cuda-toolkit[nvcc,cudart,cccl]=={release_name(version)}.*", '
        "or point CUDABUILD_NVCC at that release",
    )
