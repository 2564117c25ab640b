"""Speed never buys a stale binary."""

import shutil

from support import NVCC, compiled_sources, engine, figures_in_report, kernel, tool


def logging_compilers(project):
    log = project.write("calls.log", "")
    for name, real in (("nvcc", NVCC), ("g++", shutil.which("g++"))):
        project.write(f"bin/{name}", f'#!/bin/sh\necho "$@" >> {log}\nexec {real} "$@"\n').chmod(
            0o755
        )
    project.env |= {"CUDACXX": str(project.root / "bin/nvcc"), "CXX": str(project.root / "bin/g++")}
    return log


def test_exactly_what_must_be_rebuilt(project):
    project.write("k.cu", kernel(4))
    project.write(
        "v.cpp", 'extern "C" int value() {\n#ifdef __OPTIMIZE__\nreturn 1;\n#endif\nreturn 0; }'
    )
    project.package(["*.cu", "*.cpp"])
    log = logging_compilers(project)
    assert compiled_sources(project.build_ext()) == ["k.cu", "v.cpp"]
    assert " -g " not in next(line for line in log.read_text().splitlines() if " v.cpp" in line)
    first = project.report()

    log.write_text("")
    (project.root / "k.cu").touch()
    shutil.rmtree(project.root / "build/cuda-report")
    project.build_ext()
    assert log.read_text() == "" and project.report() == first

    assert "not a release's" in project.build_ext("--cuda-profile=debug")
    assert project.call() == 0 and ".debug_info" in project.run("readelf", "-S", project.module())
    assert not compiled_sources(project.build_ext())
    assert project.call() == 1 and project.report() == first

    assert compiled_sources(project.build_ext(OCG_FLAGS="-O1")) == ["k.cu"]
    assert not project.report()["kernels"][0]["optimized"]


def test_an_edit_during_the_compile_is_not_taken_for_built(project):
    project.write("k.cu", kernel(4))
    project.package()
    edit = (
        'case "$*" in *-MD*) [ -e edited ] || { touch edited; sed -i "s/<4>/<40>/" k.cu; };; esac'
    )
    project.write("nvcc", f'#!/bin/sh\n{NVCC} "$@" || exit\n{edit}\n').chmod(0o755)
    project.build_ext(CUDABUILD_NVCC="./nvcc")
    project.cudabuild("check", "--no-baseline", status=2, saying="k.cu changed")
    project.build_ext(CUDABUILD_NVCC="./nvcc")
    assert figures_in_report(project.report()) == project.plain_figures("k.cu")


def test_a_file_that_only_a_flag_names_is_an_input_for_a_cache_too(project):
    project.write("k.cu", kernel(4) + 'extern "C" int value() { return SPECS; }')
    project.write("v.cpp", 'extern "C" int host() { return SPECS; }')
    project.package(["*.cu", "*.cpp"], extension='cxx-flags = ["-specs=my.specs"]')
    for number in (1, 2):
        project.write("my.specs", f"*cpp:\n+ -DSPECS={number}\n")
        if number == 2:
            assert "my.specs changed" in project.cudabuild("check", "--no-baseline", status=2)
        project.build_ext(CUDABUILD_LAUNCHER=tool("ccache"))
        assert project.call() == project.call("host") == number


def test_a_file_that_a_flag_has_written_is_no_input(project):
    project.write("k.cu", kernel(4))
    for _ in range(2):
        project.compile("k.cu", "-c", "-Xcompiler=-fopt-info-all=notes.txt", "-time", "times.csv")
        assert (project.root / "notes.txt").exists()
        project.cudabuild("check", "--no-baseline")


def test_a_folder_that_is_named_like_a_flag_is_reused(project):
    project.write("op-specs/v.cpp", "")
    project.package(["op-specs/v.cpp"], extension='include-dirs = ["op-specs"]')
    assert engine.build(project) == ["link", "op-specs/v.cpp"]
    assert engine.build(project) == []
