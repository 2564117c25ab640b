"""What setuptools and its neighbours let a project say must reach a CudaExtension too."""

import sys
import tarfile
import zipfile

import pytest
from support import kernel, run_paths
from support.layouts import setup_py

from cudabuild import CudabuildError, CudaExtension


def test_cythonize_keeps_the_cuda_options(project):
    project.write("k.cu", kernel(4) + 'extern "C" int value() { return DEVICE + HOST; }')
    project.write("m.pyx", "cdef extern int value()\nanswer = value()")
    options = "nvcc_flags=['-DDEVICE=40'], cxx_flags=['-DHOST=2'], archs=86, rdc=True"
    setup_py(
        project,
        f"cythonize([CudaExtension('m', ['m.pyx', 'k.cu'], {options})])",
        head="from Cython.Build import cythonize",
    )
    project.build_ext()
    assert project.run(sys.executable, "-c", "import m; print(m.answer)") == "42\n"
    (built,) = project.report()["objects"]
    assert built["archs"] == ["sm_86"] and "-rdc=true" in built["flags"]


def test_the_commands_macros_beat_the_extensions(project):
    check = "static_assert(A == 1 && B == 1);\n#if defined(C) || defined(D)\n#error\n#endif\n"
    project.write("k.cu", check + 'extern "C" int value() { return A; }')
    project.write("v.cpp", check)
    macros = "define_macros=[('A', '7'), ('C', None), ('D', None)], undef_macros=['B', 'D']"
    setup_py(project, f"[CudaExtension('m', ['k.cu', 'v.cpp'], archs=80, {macros})]")
    assert "redefined" not in project.build_ext("--define=A,B", "--undef=C")
    assert project.call(module=project.module("m.*.so")) == 1


def test_library_folders_of_the_command_and_of_ldflags(project):
    for name, number in (("cufft", 1), ("curand", 2)):
        project.write(f"{name}/l.c", f"int {name}(void) {{ return {number}; }}")
        project.run("sh", "-c", f"gcc -fPIC -c l.c && ar rcs lib{name}.a l.o", cwd=name)
    project.write(
        "v.cpp", 'extern "C" { int cufft(), curand(); int value() { return cufft() + curand(); } }'
    )
    setup_py(project, "[CudaExtension('m', ['v.cpp'], archs=80, libraries=['cufft', 'curand'])]")
    project.build_ext("-Lcufft", LDFLAGS="-Lcurand")
    assert project.call(module=project.module("m.*.so")) == 3


def test_the_run_path_counts_ext_package(project, venv):
    project.write("k.cu", 'extern "C" int value() { int v; cudaRuntimeGetVersion(&v); return v; }')
    project.write(
        "pyproject.toml",
        '[build-system]\nrequires = ["setuptools", "cudabuild[nvcc]"]\nbuild-backend = "setuptools.build_meta"',
    )
    setup_py(
        project,
        "[CudaExtension('m', ['k.cu'], archs=80, libraries=['cudart'])]",
        "ext_package='a.b'",
    )
    venv.install(project, ".", "nvidia-cuda-runtime", CUDACXX="")
    assert "$ORIGIN/../../nvidia/cu13/lib" in run_paths(project, venv.module("a/b/m.*.so"))
    assert project.call(module=venv.module("a/b/m.*.so")) // 1000 == 13


def test_an_sdist_follows_every_way_to_name_a_header_folder(project):
    for name in "abcde":
        project.write(f"{name}/{name}.h", "")
    project.write("src/v.cpp", "".join(f"#include <{name}.h>\n" for name in "abcd"))
    flags = (
        "extra_compile_args={'cxx': ['-Ib'], 'nvcc': ['-Xcompiler=-Id']}, "
        "cxx_flags=['-isystem', 'c', '-include', 'e/e.h']"
    )
    setup_py(project, f"[CudaExtension('m', ['src/v.cpp'], {flags})]", "include_dirs=['a']")
    project.run(sys.executable, "-m", "build", "--sdist", "--no-isolation")
    with tarfile.open(project.root / "dist/m-1.tar.gz") as sdist:
        assert {f"m-1/{name}/{name}.h" for name in "abcde"} <= set(sdist.getnames())


def test_a_class_that_goes_past_cudabuild_is_told_so(project):
    project.write("v.cpp", "")
    by_name = """from setuptools.command.build_ext import build_ext
class ByName(build_ext):
    def build_extension(self, ext):
        build_ext.build_extension(self, ext)"""
    extension = "[CudaExtension('m', ['v.cpp'], cxx_flags=['-DLOST'])]"
    setup_py(project, extension, "cmdclass={'build_ext': ByName}", by_name)
    assert "call super().build_extension(ext)" in project.build_ext(status=2)


@pytest.mark.parametrize(("option", "fix"), [("nvcc_flag", "nvcc_flags"), ("dlink", "rdc=True")])
def test_an_unknown_option_is_not_dropped(option, fix):
    with pytest.warns(UserWarning), pytest.raises(CudabuildError, match=fix):
        CudaExtension("m", ["k.cu"], py_limited_api=False, language="c++", **{option: True})


def test_a_wheel_holds_no_module_of_a_former_name(project):
    project.write("k.cu", "")
    project.package()
    project.build_ext()
    project.edit("pyproject.toml", "pkg._core", "pkg._new")
    project.run(
        sys.executable, "-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check"
    )
    with zipfile.ZipFile(project.module("dist/*.whl")) as wheel:
        assert [n.split(".")[0] for n in wheel.namelist() if n.endswith(".so")] == ["pkg/_new"]


def test_a_single_file_gets_the_arch_asked_for_and_a_word_on_setup_py(project):
    project.write("k.cu", kernel(4))
    project.write("setup.py", "")
    said = project.cudabuild("report", "k.cu", "--arch", "86")
    assert "1 row for sm_86" in said and "none of the flags that setup.py gives" in said
