"""The gate reads the binaries that a CMake project ships. CMake says which, where it can."""

import sys

from support import NVCC, cmake, kernel
from support.cmake import HEAD

PYPROJECT = """
[build-system]
requires = ["scikit-build-core", "cudabuild"]
build-backend = "scikit_build_core.build"
[project]
name = "my-pkg"
version = "1"
[tool.cudabuild]
archs = ["80"]
[tool.scikit-build]
build-dir = "out"
"""
BUILD_WHEEL = "from scikit_build_core.build import build_wheel; build_wheel('dist')"


def names_in(report):
    return sorted(row["name"].partition("(")[0] for row in report["kernels"])


def test_install_rules(project):
    project.write("k.cu", kernel(4))
    for name, place in (("named", "vendor"), ("stray", "out/scratch"), ("late", "../outside")):
        project.write(f"{place}/{name}.cu", f"__global__ void {name}() {{}}")
        project.run(NVCC, "-arch=sm_80", "-cubin", f"{name}.cu", cwd=place)
    script = HEAD + "cudabuild_enable_cuda()\nadd_library(k k.cu)\ncudabuild_instrument(k)\n"
    script += "install(DIRECTORY DESTINATION empty)\ninstall(DIRECTORY vendor DESTINATION v)\n"
    project.write("CMakeLists.txt", script)
    cmake.configure(project, CUDABUILD_ARCHS=80)
    cmake.build(project, "cuda-measure")
    assert names_in(project.report()) == ["k", "named"]

    code = 'install(CODE "file(INSTALL ${CMAKE_SOURCE_DIR}/../outside/late.cubin DESTINATION /x)")'
    project.write("CMakeLists.txt", script + code)
    cmake.build(project)
    project.run("cmake", "--install", "out", DESTDIR=project.root.parent / "stage")
    project.run("rm", "-r", "../stage")
    assert names_in(project.json("report")) == ["k", "late", "named"]


def test_a_spill_in_a_package_file_fails_the_build(project):
    project.write("k.cu", kernel(4))
    project.write("vendored.cu", kernel(4, "vendored"))
    project.write("my_pkg/__init__.py", "")
    vendor = (NVCC, "-arch=sm_80", "-cubin", "vendored.cu", "-o", "my_pkg/v.cubin")
    project.run(*vendor)
    script = "cudabuild_enable_cuda()\nadd_library(k k.cu)\ncudabuild_instrument(k)\n"
    project.write("CMakeLists.txt", HEAD + script)
    project.write("pyproject.toml", PYPROJECT)
    project.run(sys.executable, "-c", BUILD_WHEEL)
    project.cudabuild("baseline")
    project.write("vendored.cu", kernel(40, "vendored"))
    project.run(*vendor)
    project.run(sys.executable, "-c", BUILD_WHEEL, CUDABUILD_CHECK=1, status=1, saying="vendored")
    project.cudabuild("check", status=1, saying="vendored")

    # An earlier build's copy of a target does not outlive an edit.
    (project.root / "out/libk.a").rename(project.root / "my_pkg/libk.a")
    project.write("k.cu", kernel(4, "edited"))
    project.cudabuild("measure")
    assert names_in(project.report()) == ["edited", "vendored"]

    project.edit(
        "pyproject.toml", 'build-dir = "out"', 'build-dir = "out"\ncmake.define.BIG = "ON"'
    )
    project.cudabuild("check", status=2, saying="backend's table in pyproject.toml changed")
    project.write("CMakeLists.txt", f'{HEAD}{script}option(WIDE "" OFF)')
    project.cudabuild("measure")
    project.edit("CMakeLists.txt", "OFF", "ON")
    project.cudabuild("measure")
    assert "WIDE:BOOL=ON" in (project.root / "out/CMakeCache.txt").read_text()
