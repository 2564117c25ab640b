"""nanobind, the limited API and what a release module holds."""

import copy
import pickle
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from support import REPOSITORY, compiled_sources, engine, run_paths, tool
from support.cmake import HEAD, build, configure
from support.layouts import setup_py

from cudabuild import CudaExtension

WHEEL = (sys.executable, "-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check")
NANOBIND = (
    '#include <nanobind/nanobind.h>\nNB_MODULE(NAME, m) {{ m.def("f", [] {{ return {}; }}); }}'
)
PLAIN = """
    #include <Python.h>
    static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_core"};
    PyMODINIT_FUNC PyInit__core(void) {
      PyObject* module = PyModule_Create(&definition);
      PyModule_AddIntConstant(module, "api", Py_LIMITED_API >> 16);
      return module;
    }
"""


def nanobind_unpacked_anew(project, name):
    site = project.root.parent / name / "site-packages"
    shutil.copytree(Path(sysconfig.get_path("purelib"), "nanobind"), site / "nanobind")
    project.env["PYTHONPATH"] = str(site)


def test_nanobinds_library_is_compiled_once(project):
    modules = "[CudaExtension(n, ['m.cpp'], bindings='nanobind', archs=80, cxx_flags=['-O0'], define_macros=[('NAME', n)]) for n in 'ab']"
    setup_py(project, modules)
    for number, compiled in ((1, ["m.cpp", "m.cpp", "nb_combined.cpp"]), (2, ["m.cpp", "m.cpp"])):
        nanobind_unpacked_anew(project, f"env{number}")
        project.write("m.cpp", NANOBIND.format(number))
        assert compiled_sources(project.build_ext()) == compiled
        project.run(
            sys.executable, "-c", "import a, b; print(a.f(), b.f())", saying=f"{number} {number}"
        )


def test_nanobind_and_cudas_headers_under_cmake(project):
    project.settings('archs = ["80"]')
    project.write("m.cpp", NANOBIND.format(7))
    project.write("host.cpp", "#include <cudabuild/check.h>")
    script = """cudabuild_enable_cuda()
cudabuild_add_module(m NANOBIND m.cpp)
target_compile_definitions(m PRIVATE NAME=m)
add_library(host host.cpp)
target_link_libraries(host PRIVATE cudabuild::headers)"""
    project.write("CMakeLists.txt", HEAD + script)
    configure(project)
    build(project)
    project.run(sys.executable, "-c", "import m; print(m.f())", cwd="out", saying="7")
    assert ".symtab" not in project.run("readelf", "-S", project.module("out/m.*.so"))


def test_cudas_headers_reach_a_project_that_never_enables_cuda(project):
    project.write("host.cpp", "#include <cudabuild/check.h>")
    script = "add_library(host host.cpp)\ntarget_link_libraries(host PRIVATE cudabuild::headers)"
    project.write("CMakeLists.txt", HEAD + script)
    configure(project)
    build(project, saying="libhost.a")


def test_an_abi3_wheel_imports_in_another_python(project):
    project.write("m.c", PLAIN)
    project.write("k.cu", "static_assert(Py_LIMITED_API == 0x030A0000);")
    project.package(["m.c", "k.cu"], extension='py-limited-api = "3.10"')
    project.run(*WHEEL)
    wheel = project.module("dist/pkg-1-cp310-abi3-*.whl")
    project.run("abi3audit", "--strict", wheel)
    zipfile.ZipFile(wheel).extractall(project.root / "installed")
    other = tool("python", ".tools/python310/bin")
    code = "import pkg._core as c; print(hex(c.api))"
    assert project.run(other, "-c", code, cwd="installed") == "0x30a\n"


def test_an_abi3_module_from_a_newer_python_keeps_the_older_ones_singletons(project):
    """It is built in place, where the module of an earlier build would hide it."""
    newer, older = (tool("python", f".tools/python{version}/bin") for version in (312, 310))
    project.write(
        "k.cpp",
        """
        #include <Python.h>
        void nothing() {}
        static PyObject* none() { Py_RETURN_NONE; }
        static PyObject* is_less(int a, int b) { Py_RETURN_RICHCOMPARE(a, b, Py_LT); }
        void own_code() { Py_DecRef(none()), Py_DecRef(is_less(0, 1)), Py_DecRef(is_less(1, 0)); }
        """,
    )
    project.write(
        "setup.py",
        """
        from cudabuild import BuildExt, CudaExtension
        from setuptools import setup
        core = CudaExtension("core", ["k.cpp"], functions=["nothing", "own_code"], py_limited_api="3.10")
        setup(name="p", packages=[], ext_modules=[core], cmdclass={"build_ext": BuildExt})
        """,
    )
    project.write("core.cpython-310-x86_64-linux-gnu.so", "an earlier build")
    project.run(
        newer, "setup.py", "build_ext", "--inplace", PYTHONPATH=REPOSITORY, CUDABUILD_ARCHS=80
    )
    code = """if True:
        import core, sys
        def counts():
            for _ in range(100):
                core.nothing(), core.own_code()
            return [sys.getrefcount(each) for each in (None, True, False)]
        counts()
        print(counts() == counts())
    """
    assert project.run(older, "-c", code) == "True\n"


@pytest.mark.parametrize(
    ("options", "tag", "reason"),
    [
        ("py_limited_api=True", None, "pybind11 cannot build an abi3 module"),
        ("py_limited_api=False", "cp310", "is for one Python only"),
        ("py_limited_api='3.11'", "cp310", "tagged for Python 3.10"),
        ("py_limited_api='3.99'", None, "build with Python 3.99 or newer"),
        ("py_limited_api=True, bindings='nanobind'", "cp310", "nanobind needs that of 3.12"),
        ("bindings='nano'", None, "Invalid enum value 'nano'"),
    ],
)
def test_a_wheel_that_could_not_keep_its_tag_is_refused(project, options, tag, reason):
    project.write("m.cpp", "#include <pybind11/pybind11.h>")
    wheel = f"options={{'bdist_wheel': {{'py_limited_api': {tag!r}}}}}" if tag else ""
    setup_py(project, f"[CudaExtension('m', ['m.cpp'], archs=80, {options})]", wheel)
    project.run(*project.setup_argv("bdist_wheel"), status="fails", saying=reason)


@pytest.mark.parametrize(("flags", "has_symbols"), [("[]", False), ('["-g"]', True)])
def test_only_a_release_module_is_stripped(project, flags, has_symbols):
    project.write("v.cpp", "int f() { return 1; }")
    project.package(["v.cpp"], extension=f"cxx-flags = {flags}")
    engine.build(project)
    assert (".symtab" in project.run("readelf", "-S", project.module())) == has_symbols


def test_the_tomls_keys_for_the_link(project):
    project.write(
        "v.cpp", 'extern "C" int value() { return 1; } extern "C" int hidden() { return 2; }'
    )
    project.write("exports.map", "{ global: value; local: *; };")
    project.write("data.bin", "1")
    keys = """link-flags = ["-Wl,--version-script=exports.map"]
runtime-library-dirs = ["$ORIGIN/libs"]
depends = ["data.bin"]
optional = true"""
    project.package(["v.cpp"], extension=keys)
    project.build_ext()
    assert "$ORIGIN/libs" in run_paths(project, project.module())
    assert " hidden" not in project.run("nm", "-D", project.module(), saying=" value")
    project.write("data.bin", "2")
    assert compiled_sources(project.build_ext()) == ["v.cpp"]
    project.write("v.cpp", "nonsense")
    project.build_ext(saying="compiling v.cpp failed")


def test_a_cython_source_gets_cudas_headers(project):
    project.write(
        "m.pyx",
        'cdef extern from "cuda_runtime_api.h":\n    int CUDART_VERSION\nversion = CUDART_VERSION',
    )
    setup_py(project, "[CudaExtension('m', ['m.pyx'], archs=80, cxx_flags=['-O0'])]")
    project.build_ext()
    assert int(project.run(sys.executable, "-c", "import m; print(m.version)")) >= 12000


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda e: pickle.loads(pickle.dumps(e))])
def test_an_extension_can_be_pickled(clone):
    made = clone(CudaExtension("m", ["k.cu"], nvcc_flags=["-w"], torch=True))
    assert isinstance(made, CudaExtension) and (made.nvcc_flags, made.torch) == (["-w"], True)


@pytest.mark.parametrize(
    "cxx", ["ccache g++", pytest.param("python-zig c++", marks=pytest.mark.slow)]
)
def test_a_compiler_of_two_words(project, cxx):
    tool(cxx.split()[0])
    project.write(
        "k.cu", '#include <string>\nstd::string text() { return "four"; }\n__global__ void k() {}'
    )
    project.write(
        "v.cpp",
        '#include <string>\nstd::string text();\nextern "C" int value() { return text().size(); }',
    )
    project.package(["k.cu", "v.cpp"])
    project.build_ext(CXX=cxx)
    assert project.call() == 4
