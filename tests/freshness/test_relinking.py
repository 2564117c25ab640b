"""A link is repeated when anything that it read, or would now read, has changed."""

import pytest
from support import engine, kernel


def make(project, number, commands):
    project.write("lib/w.c", f"int w(void) {{ return {number}; }}")
    project.run("sh", "-c", f"gcc -fPIC -c w.c && {commands}", cwd="lib")


ARCHIVE, SHARED = "ar rcs libw.a w.o", "gcc -shared w.o -o"
CASES = {
    "an archive": (ARCHIVE, ARCHIVE),
    "a thin archive's member": ("ar rcsT libw.a w.o", "true"),
    "a shared library beside the archive": (ARCHIVE, f"{SHARED} libw.so -Wl,-soname,$PWD/libw.so"),
    "an archive in an earlier folder": (ARCHIVE, "mkdir ../first && ar rcs ../first/libw.a w.o"),
    "an object that a linker script names": ('echo "INPUT($PWD/w.o)" > libw.so', "true"),
    "a soname": tuple(
        f"{SHARED} libw.so.{n} -Wl,-soname,$PWD/libw.so.{n} && ln -sf libw.so.{n} libw.so"
        for n in "12"
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_change_to(project, case):
    project.write("v.cpp", 'extern "C" int w(); extern "C" int value() { return w(); }')
    project.package(["v.cpp"], extension='libraries = ["w"]\nlibrary-dirs = ["first", "lib"]')
    make(project, 1, CASES[case][0])
    assert engine.build(project) == ["link", "v.cpp"] and engine.call(project) == 1
    assert engine.build(project) == []
    make(project, 2, CASES[case][1])
    assert engine.build(project) == ["link"] and engine.call(project) == 2


def test_nvlinks_variable_repeats_the_device_link(project):
    project.write("k.cu", kernel(4))
    project.package(extension="rdc = true")
    engine.build(project)
    assert "device" in engine.build(project, {"NVLINK_FLAGS": "-w"})
