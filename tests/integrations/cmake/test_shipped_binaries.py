"""The gate reads the binaries that are shipped, and no others. CMake and the backend say which."""

import sys
import zipfile
from pathlib import Path

import pytest
from support import NVCC, kernel
from support.cmake import HEAD

from cudabuild.integrations.cmake.installed_files import PREFIX, installed_files
from cudabuild.integrations.cmake.package_files import copied_binaries

BINARY = "\x7fELF"  # followed by the file's own path, which tells where a copy came from
NO_COMPILER = "cmake_minimum_required(VERSION 3.24)\nproject(demo NONE)\n"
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


def test_install_rules_select_what_cmake_installs(project):
    for name in ("a.cubin", "b.so", "tests/c.cubin", "deep/d.cubin", "deep/e{2}.so"):
        project.write(f"ven dor/{name}", "")
    rules = r"""
install(DIRECTORY "ven dor" DESTINATION whole)
install(DIRECTORY "ven dor/" DESTINATION contents PATTERN tests EXCLUDE)
install(DIRECTORY "ven dor" DESTINATION headers FILES_MATCHING PATTERN "*.h")
install(DIRECTORY "ven dor" DESTINATION some FILES_MATCHING PATTERN "*.cu?in" PATTERN deep EXCLUDE)
install(DIRECTORY "ven dor" DESTINATION modes PATTERN "*.so" PERMISSIONS OWNER_READ)
install(DIRECTORY "ven dor" DESTINATION dialect REGEX [[[/\](a|\d)\.cubin$|e{2}]] EXCLUDE)
install(FILES "ven dor/b.so" DESTINATION . RENAME renamed.so)
"""
    project.write("CMakeLists.txt", NO_COMPILER + rules)
    project.run("cmake", "-B", "out", "-DCMAKE_INSTALL_PREFIX=prefix")
    project.run("cmake", "--install", "out")
    prefix = project.root / "prefix"
    listed = installed_files(str(project.root / "out"))
    expected = {path for path in prefix.rglob("*") if path.is_file()}
    assert len(expected) == 19
    assert {Path(file.destination.replace(PREFIX, str(prefix))) for file in listed} == expected


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "wheel.packages = []",
        'wheel.packages = ["other", "src/my_pkg"]\nwheel.exclude = ["my_pkg/deep", "/a.cubin"]',
        'wheel.packages = {"ns/other" = "other"}',
        'sdist.include = ["*.so"]\nsdist.exclude = ["deep", "ignored.so"]',
        'sdist.inclusion-mode = "manual"',
        'sdist.inclusion-mode = "explicit"\nsdist.include = ["*.cubin"]\nsdist.exclude = ["deep"]',
        'wheel.install-dir = "elsewhere"',
        'wheel.force-include = {other = "x", "src/my_pkg/ignored.so" = "y.so"}',
        'sdist.force-include = {other = "vendored"}\nwheel.force-include = {"vendored/o.cubin" = "o"}',
        '[[tool.scikit-build.overrides]]\nif.state = "wheel"\nsdist.include = ["*.so"]',
    ],
)
def test_package_files_are_those_in_the_real_wheel(project, settings):
    names = ("a.cubin", "left.cubin", "ignored.so", "deep/b.cubin", "deep/kept.so", "deep/c.fatbin")
    for path in (*(f"src/my_pkg/{name}" for name in names), "other/o.cubin", "linked/l.cubin"):
        project.write(path, BINARY + path)
    (project.root / "src/my_pkg/link").symlink_to("../../linked")
    (project.root / "src/my_pkg/second_name").symlink_to("deep")
    (project.root / "src/my_pkg/deep/loop").symlink_to("..")
    project.write("src/my_pkg/__init__.py", "")
    project.write(".gitignore", "*.so\n!kept.so\n")
    project.write("src/my_pkg/deep/.gitignore", "*.fatbin\n")
    project.write("left.cubin", "CMake's own")
    project.write("CMakeLists.txt", NO_COMPILER + "install(FILES left.cubin DESTINATION my_pkg)")
    project.write("pyproject.toml", PYPROJECT + settings)
    project.run(sys.executable, "-c", BUILD_WHEEL)
    with zipfile.ZipFile(next(project.root.glob("dist/*.whl"))) as wheel:
        contents = {wheel.read(name).decode() for name in wheel.namelist()}
    found = copied_binaries(project.root, list(installed_files(str(project.root / "out"))))
    assert {Path(path).read_text() for path in found} == {c for c in contents if BINARY in c}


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
    names = sorted(row["name"].partition("(")[0] for row in project.report()["kernels"])
    assert names == ["edited", "vendored"]
