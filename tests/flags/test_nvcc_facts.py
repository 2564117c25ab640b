"""What we assume of nvcc, held against the nvcc under test."""

import re

import pytest
from support import NEWEST_BIN, NVCC, kernel, tool

from cudabuild.flags import options
from cudabuild.toolchain.arch_choice import resolve_archs
from cudabuild.toolchain.toolkit import identify

pytestmark = pytest.mark.matrix


def test_we_know_every_option_that_takes_a_value_and_both_its_names(project):
    listed = re.findall(r"^(--\S+) (.*?) *\((-\S+)\) *$", project.run(NVCC, "--help"), re.MULTILINE)
    assert len(listed) > 100
    for long, value, short in listed:
        if value or long in options.NVCC or short in options.NVCC:
            assert options.NVCC[long] == options.NVCC[short], long
        if value:  # or we would take the value for an input file
            assert options.NVCC[long].takes_value, long


@pytest.mark.parametrize("keyword", ["all", "all-major"])
def test_arch_keywords_mean_what_they_mean_to_nvcc(project, keyword):
    plan = project.run(NVCC, f"-arch={keyword}", "--dryrun", "-c", "k.cu")
    expected = {(kind, int(sm)) for kind, sm in re.findall(r"kind=(\w+),sm=(\d+)", plan)}
    archs = resolve_archs(keyword, identify(NVCC, "g++"), "archs")
    assert {("elf", a.number) for a in archs} | {
        ("ptx", a.number) for a in archs if a.ptx
    } == expected


def test_the_short_spelling_of_lto_has_no_figures_until_it_is_linked(project):
    project.write("k.cu", kernel(40))
    project.compile("k.cu", "-c", "-arch=sm_80", "-lto", "-rdc=true")
    assert "never linked" in project.cudabuild("check", "--no-baseline", status=2)
    project.cudabuild("nvcc", "-arch=sm_80", "-lto", "-dlink", "k.cu.o")
    assert project.json("report")["kernels"][0]["spill_store_bytes"] > 0


@pytest.mark.parametrize(
    "flags", ["-c --enable-tile", "-c --tile-only", "-dc --tile-only", "-tilebc --enable-tile"]
)
def test_tile_code_is_not_taken_for_free_of_spills(project, flags):
    has_tiles = "--enable-tile" in project.run(NVCC, "--help")
    project.env["CUDACXX"] = NVCC if has_tiles else tool("nvcc", NEWEST_BIN)
    project.write("plain.cu", kernel(4))
    project.write("k.cu", kernel(4))
    project.compile("plain.cu")
    # With no machine code for the tile part, nvcc needs no tileiras.
    ptx_only = "-arch=compute_90", "-code=compute_90"
    project.cudabuild("nvcc", "k.cu", "-std=c++20", *flags.split(), *ptx_only)
    assert "tile kernels have no figures" in project.cudabuild("check", "--no-baseline", status=2)


@pytest.mark.parametrize("flag", ["-Xcicc=-O0", "-Xcicc=-g"])
def test_an_unoptimised_front_end_hides_spills(project, flag):
    project.write("k.cu", kernel(40))
    project.compile("k.cu", flag)
    assert "optimisation was turned off" in project.cudabuild("check", "--no-baseline", status=2)


def test_an_extensible_whole_program_gets_its_device_link(project):
    project.write("k.cu", kernel(4) + 'extern "C" int value() { return 1; }')
    project.package(extension='nvcc-flags = ["-ewp"]')
    project.build_ext()
    assert project.call() == 1 and project.report()["complete"]
