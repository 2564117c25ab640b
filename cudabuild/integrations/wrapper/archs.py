"""Hand the archs setting to a build that we don't own, and see whether it obeyed."""

from collections.abc import Iterable, Sequence

from cudabuild._util.paths import some_of
from cudabuild.model.records import Record
from cudabuild.settings.config import Config
from cudabuild.toolchain.arch_choice import resolve_archs
from cudabuild.toolchain.archs import Arch, arch_order, cmake_architectures, torch_arch_list
from cudabuild.toolchain.toolkit import Toolkit


def wanted_archs(config: Config, toolkit: Toolkit) -> list[Arch]:
    setting = config.settings.archs
    return [] if setting is None else resolve_archs(setting, toolkit, config.origins["archs"])


def as_variables(archs: Sequence[Arch]) -> dict[str, str]:
    cmakes = ";".join(cmake_architectures(archs))
    values = {"CUDAARCHS": cmakes, "TORCH_CUDA_ARCH_LIST": torch_arch_list(archs)}
    return {name: value for name, value in values.items() if value}


def others_built(archs: Sequence[Arch], records: Iterable[Record], config: Config) -> list[str]:
    wanted = {arch.sm for arch in archs if arch.real}
    infos = (r.info for r in records if r.info.archs)
    built: dict[str, set[str]] = {}
    for info in infos:
        built.setdefault(info.source or "", set()).update(info.archs)
    others = {source: found for source, found in built.items() if found != wanted}
    if not archs or not others:
        return []
    named = " ".join(sorted(set().union(*others.values()), key=arch_order))
    return [
        f"{config.origins['archs']} asks for {' '.join(map(str, archs))}, but the build compiled "
        f"{some_of(sorted(others))} for {named}\n"
        "  fix: it names archs itself, or kept earlier ones; change them there, and clean"
    ]
