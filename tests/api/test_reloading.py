"""Arguments that can be read only once, and a second version of a module in one process."""

import enum
import os
from pathlib import Path

import numpy as np
import pytest
from support.pytorch import python, with_torch

import cudabuild
from cudabuild._util.arguments import plain
from cudabuild.api.loading.builder import request_from
from cudabuild.integrations.setuptools.translation import to_table

# In C and with no bindings, a load takes a fraction of a second.
MODULE = """
#include <Python.h>
int value(void);
PyMODINIT_FUNC PyInit_m(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "m"};
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "value", value());
  return module;
}
"""


@pytest.fixture
def load(project):
    project.write("m.c", MODULE)
    return lambda sources=(), **more: cudabuild.load("m", ["m.c", *sources], archs=80, **more).value


class Mode(enum.StrEnum):
    FAST = "fast"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (zip("AB", (1, None), strict=True), [["A", 1], ["B", None]]),
        ({"nvcc": map(str, range(2))}, {"nvcc": ["0", "1"]}),
        ({"A": 1}.items(), [["A", 1]]),
        ({"b", "a"}, ["a", "b"]),
        ((Path("a/b"), b"c", Mode.FAST, np.int64(3)), ["a/b", "c", "fast", 3]),
        (np.arange(2000), list(range(2000))),  # its repr leaves most out
    ],
)
def test_arguments_become_plain_data(given, expected):
    assert repr(plain(given, "x")) == repr(expected)


def test_an_object_that_has_no_text_is_refused():
    with pytest.raises(cudabuild.CudabuildError, match="define_macros holds a object"):
        cudabuild.load("m", "m.c", define_macros=[("A", object())])


def test_an_extension_keeps_its_iterators_and_shares_its_lists():
    libraries = ["a"]
    extension = cudabuild.CudaExtension(
        "m",
        iter(["k.cu"]),
        define_macros=zip("A", [1], strict=True),
        archs=iter([80]),
        libraries=libraries,
        extra_compile_args={"nvcc": iter(["-w"])},
    )
    extension.include_dirs = iter(["inc"])
    extension.extra_compile_args["cxx"] = iter(["-O1"])
    libraries.append("b")
    for _ in range(2):
        table, for_cxx, _ = to_table(extension)
        assert (table.macros, table.archs, table.include_dirs) == (["A=1"], [80], ["inc"])
        assert (table.nvcc_flags, for_cxx, table.libraries) == (["-w"], ["-O1"], ["a", "b"])


def test_a_load_and_an_extension_read_their_keywords_alike():
    keywords = {
        "define_macros": [("A", 1), ("B", None), ("A", 2)],
        "undef_macros": ["B"],
        "extra_compile_args": {"gcc": ["-O1"], "nvcc": ["-w"]},
        "extra_objects": ["a.o"],
    }
    table, for_cxx, objects = to_table(cudabuild.CudaExtension("m", [], **keywords))
    assert request_from("m", keywords)[:3] == (table, for_cxx, objects)
    assert (table.macros, table.nvcc_flags) == (["A=2"], ["-w", "-UB"])
    assert (for_cxx, objects) == (["-O1", "-UB"], ["a.o"])


def test_a_sweep_gives_each_module_also_from_the_cache(project, load, monkeypatch):
    monkeypatch.setattr("cudabuild.api.loading.cached_load._CLOCK_TICK_NS", -(10**12))
    project.write("v/v.c", "int value(void) { return V; }")

    def sweep():
        return [load(os.scandir("v"), define_macros=zip("V", [n], strict=True)) for n in (1, 2)]

    assert sweep() == [1, 2]
    monkeypatch.delattr("cudabuild.api.loading.loader.built")
    assert sweep() == [1, 2]


def test_a_cached_load_sees_the_settings_of_a_named_root(project, monkeypatch):
    monkeypatch.setattr("cudabuild.api.loading.cached_load._CLOCK_TICK_NS", -(10**12))
    monkeypatch.setenv("CUDABUILD_ROOT", str(project.root.parent / "root"))
    source = project.write("k.cpp", "int value() { return V; }")
    for value in (1, 2):
        project.write("../root/pyproject.toml", f'[tool.cudabuild]\ncxx-flags = ["-DV={value}"]')
        module = cudabuild.load("m", source, functions=["value"])
        assert module.value() == value


def test_inline_data_of_a_rebuilt_archive(project, load):
    for n in (1, 2):
        code = f'inline int table[] = {{{n}}}; extern "C" int value() {{ return table[0]; }}'
        project.run("g++", "-std=c++17", "-fPIC", "-c", project.write("f.cpp", code))
        project.run("ar", "rcs", "libf.a", "f.o")
        assert load(libraries=["f"], library_dirs=["."]) == n


def test_a_rebuilt_shared_library_is_refused(project, load):
    def load_with(n):
        project.write("f.c", f"int value(void) {{ return {n}; }}")
        project.run("gcc", "-shared", "-fPIC", "f.c", "-o", "librebuilt.so")
        here = [project.root]
        return load(libraries=["rebuilt"], library_dirs=here, runtime_library_dirs=here)

    assert load_with(1) == 1
    with pytest.raises(cudabuild.CudabuildError, match=r"librebuilt\.so.*\n.*restart Python"):
        load_with(2)


def test_torchs_registrations_raise_and_do_not_abort(project):
    code = r"""
import ctypes, cudabuild, torch
from cudabuild.torch import load_inline
for macro, space in (("STABLE_TORCH_LIBRARY", "one"), ("STABLE_TORCH_LIBRARY_FRAGMENT", "two")):
    for n in (1, 2):
        source = '#include <torch/csrc/stable/library.h>\n%s(%s, m) { m.def("f(int n%d) -> int"); }'
        try:
            load_inline(space, source % (macro, space, n), extra_cflags=["-O0"], is_python_module=False, no_implicit_headers=True)
        except cudabuild.CudabuildError as error:
            print(error)
source = 'struct C { static constexpr int t[] = {%d}; }; extern "C" int value(int i) { return C::t[i]; }'
print([ctypes.CDLL(load_inline("m", source % n, is_python_module=False, no_implicit_headers=True)).value(0) for n in (1, 2)])
"""
    said = python(with_torch(project), code)
    assert "one has TORCH_LIBRARY(one)" in said and "has the operator two::f already" in said
    assert said.count("restart Python") == 2 and said.endswith("[1, 2]\n")
