"""Whether device code runs on a GPU and driver, by the rules of NVIDIA's CUDA documents."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from cudabuild.toolchain.archs import Arch, parse_arch

# The first driver branch that knows each CUDA release, and so can compile its PTX.
_FIRST_BRANCH = {
    (11, 0): 450, (11, 1): 455, (11, 2): 460, (11, 3): 465, (11, 4): 470, (11, 5): 495,
    (11, 6): 510, (11, 7): 515, (11, 8): 520,
    (12, 0): 525, (12, 1): 530, (12, 2): 535, (12, 3): 545, (12, 4): 550, (12, 5): 555,
    (12, 6): 560, (12, 8): 570, (12, 9): 575,
    (13, 0): 580, (13, 1): 590, (13, 2): 595, (13, 3): 610, (13, 4): 615, (13, 5): 620,
}  # fmt: skip
# Tegra GPUs run only machine code that was built for exactly them.
_TEGRA = {53, 62, 72, 87, 101, 110}
_ORIN = 87
_FIRST_WITH_ZSTD = (12, 4)

Route = Literal["machine code", "PTX", "no", "unknown"]


class Outcome(Struct, frozen=True):
    route: Route
    reason: str
    fix: str = ""

    @property
    def runs(self) -> bool:
        return self.route in ("machine code", "PTX")


class Driver(Struct, frozen=True):
    version: str | None
    cuda: str | None = None  # known when the driver itself was asked

    def knows(self, release: tuple[int, int]) -> bool | None:
        """Whether it is at least as new as a CUDA release; None if we cannot tell."""
        if self.cuda:
            return release_of(self.cuda) >= release
        if not self.version:
            return None
        branch = int(self.version.split(".")[0])
        if release in _FIRST_BRANCH:
            return branch >= _FIRST_BRANCH[release]
        older = [first for known, first in _FIRST_BRANCH.items() if known < release]
        return False if older and branch <= max(older) else None


def release_of(version: str) -> tuple[int, int]:
    major, minor = [*version.split("."), "0"][:2]
    return int(major), int(minor)


def driver_problem(toolkit: str, driver: Driver) -> Outcome | None:
    """Any driver of the toolkit's major release runs its runtime; an older one does not."""
    major = release_of(toolkit)[0]
    if driver.knows((major, 0)) is False:
        needed = _FIRST_BRANCH.get((major, 0))
        return Outcome(
            "no",
            f"CUDA {major} needs driver {needed or f'for CUDA {major}.0'} or newer, "
            f"and this is {driver.version or f'one for CUDA {driver.cuda}'}",
            "update the driver, or build with an older toolkit",
        )
    return None


def will_run(
    machine_code: Sequence[str],
    ptx: Sequence[str],
    toolkit: str,
    gpu: int,
    driver: Driver,
    *,
    compressed: bool = False,
) -> Outcome:
    if problem := driver_problem(toolkit, driver):
        return problem
    if compressed and driver.knows(_FIRST_WITH_ZSTD) is False:
        needed = _FIRST_BRANCH[_FIRST_WITH_ZSTD]
        reason = f"code that --compress-mode has compressed needs driver {needed} or newer"
        return Outcome("no", reason, "update the driver, or build without that flag")
    if gpu == _ORIN and (13, 0) <= release_of(toolkit) < (13, 2):
        return Outcome(
            "no", "CUDA 13.0 and 13.1 do not support Orin", "build with CUDA 12, or 13.2 or newer"
        )
    for arch in _best_first(machine_code):
        if _runs_machine_code(arch, gpu):
            return Outcome("machine code", f"{arch.sm} runs on sm_{gpu}")
    rebuild = f"rebuild with CUDABUILD_ARCHS={gpu}"
    usable = [arch for arch in _best_first(ptx) if _compiles_ptx(arch, gpu)]
    if not usable:
        built = ", ".join([*machine_code, *ptx]) or "no architecture"
        return Outcome(
            "no", f"it was built for {built}, and none of that runs on sm_{gpu}", rebuild
        )
    release = release_of(toolkit)
    cuda = f"CUDA {release[0]}.{release[1]}"
    code = f"compute_{usable[0].name}"
    match driver.knows(release):
        case True:
            return Outcome("PTX", f"the driver compiles {code} for sm_{gpu} on first use")
        case False:
            return Outcome(
                "no",
                f"only the PTX for {code} fits sm_{gpu}, and PTX from {cuda} is newer than "
                f"driver {driver.version or f'for CUDA {driver.cuda}'}",
                f"{rebuild}, or update the driver",
            )
    return Outcome(
        "unknown",
        f"only the PTX for {code} fits sm_{gpu}, and it needs a driver that knows {cuda}",
        f"run `cudabuild doctor` on that machine, or {rebuild}",
    )


def _best_first(names: Sequence[str]) -> list[Arch]:
    return sorted((parse_arch(name, "the report") for name in names), reverse=True)


def _runs_machine_code(arch: Arch, gpu: int) -> bool:
    if arch.suffix == "a" or gpu in _TEGRA or arch.number in _TEGRA:
        return arch.number == gpu
    return arch.major == gpu // 10 and arch.number <= gpu


def _compiles_ptx(arch: Arch, gpu: int) -> bool:
    return _runs_machine_code(arch, gpu) if arch.suffix else arch.number <= gpu
