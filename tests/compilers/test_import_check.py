"""A module that would not import fails its build."""

import shutil
import sys

import pytest
from support import engine
from support.binaries import said, wheel

from cudabuild._util.errors import CompileError
from cudabuild.analysis.binaries.containers import contents_of
from cudabuild.doctor.import_fit import library_checks

INIT = 'extern "C" void* PyInit__core() { return 0; }\n'
SCALE = "void scale(float*) {}"


def calling(declaration, call="scale((float*)0)"):
    return f"{INIT}{declaration};\nvoid use() {{ {call}; }}\n"


CASES = {
    "a template": (
        {
            "bind.cpp": calling("template <class T> void scale(T*)"),
            "k.cu": "template <class T> void scale(T*) {}",
        },
        ["k.cu defines that template", "template void scale<float>(float*);"],
    ),
    "a source left out": (
        {"bind.cpp": calling("void scale(float*)"), "more.cc": SCALE},
        ["scale(float*), used in bind.cpp, is undefined: more.cc defines it, and is not among"],
    ),
    "C on one side": (
        {"bind.cpp": calling('extern "C" void scale(float*)'), "b.cpp": SCALE},
        ['b.cpp defines it without extern "C"'],
    ),
    "C on the other": (
        {"bind.cpp": calling("void scale(float*)"), "b.c": "void scale(float* p) {}"},
        ['b.c defines it with extern "C"'],
    ),
    "another signature": (
        {"bind.cpp": calling("void scale(const float*)"), "b.cpp": SCALE},
        ["b.cpp defines scale(float*), which differs"],
    ),
    "libraries": (
        {
            "bind.cpp": calling(
                'extern "C" int nvrtcVersion(), cublasCreate_v2(), cuInit()',
                "nvrtcVersion(), cublasCreate_v2(), cuInit()",
            )
        },
        ['add "nvrtc" to', 'add "cublas" to', 'add "cuda" to'],
    ),
    "a class template": (
        {"bind.cpp": calling("template <class T> struct M { void run(T*); }", "M<float>().run(0)")},
        ["template struct M<float>;"],
    ),
    "an operator": (
        {"bind.cpp": calling("struct V {}; bool operator<(V, V)", "V() < V()")},
        ["no source or library of the module defines it"],
    ),
    "namesakes and callers": (
        {
            "bind.cpp": calling(
                "struct B { void run(); }; struct A { void run(); }; void A::run() {}", "B().run()"
            ),
            "a.cc": "void f() {\n if (run()) { }\n}",
            "b.cc": "void B::run() {}",
        },
        ["b.cc defines it"],
    ),
    "a name like CUDA's": (
        {
            "bind.cpp": calling('extern "C" void cuAdd()', "cuAdd()"),
            "b.cc": 'extern "C" void cuAdd() {}',
        },
        ["b.cc defines it"],
    ),
    "a C++ entry point": ({"bind.cpp": INIT.removeprefix('extern "C" ')}, ["PyMODINIT_FUNC"]),
    "another name": (
        {"bind.cpp": INIT.replace("_core", "demo")},
        ["named for the module _core, but its code defines demo"],
    ),
    "another Python": (
        {
            "bind.cpp": calling(
                'extern "C" int PyInt_Check(), Py_IsInitialized()',
                "PyInt_Check(), Py_IsInitialized()",
            )
        },
        ["PyInt_Check, used in bind.cpp, is undefined: this Python does not"],
    ),
}


def build(project, **env):
    heard = engine.Failures()
    try:
        engine.build(project, env, listener=heard)
    except CompileError:
        return "failed", str(heard.outcomes[-1].advice)
    return "built", "".join(warning for outcome in heard.outcomes for warning in outcome.warnings)


@pytest.mark.parametrize("name", CASES)
def test_the_cause_is_named(project, name):
    files, expected = CASES[name]
    for file, text in files.items():
        project.write(file, text)
    project.package([file for file in files if not file.endswith(".cc")])
    result, message = build(project)
    assert result == "failed" and all(words in message for words in expected), message
    assert "Py_IsInitialized" not in message and not list(project.root.glob("pkg/*.so"))


def test_the_rule_can_be_turned_down_and_up_again(project):
    project.write("bind.cpp", calling("void scale(float*)"))
    project.package(["bind.cpp"])
    assert build(project, CUDABUILD_RULES="undefined-symbols=off") == ("built", "")
    result, message = build(project, CUDABUILD_RULES="undefined-symbols=warn")
    assert result == "built" and "may fail to import" in message
    assert build(project)[0] == "failed"


def test_a_library_of_a_library_counts_and_one_out_of_reach_is_named(project):
    project.write("inner.cpp", SCALE)
    project.write("outer.cpp", "void scale(float*);\nvoid outer() { scale(0); }")
    project.write("lib/.keep", "")
    project.run("g++", "-shared", "-fPIC", "inner.cpp", "-o", "lib/libinner.so")
    project.run(
        "g++",
        "-shared",
        "-fPIC",
        "outer.cpp",
        "-Llib",
        "-linner",
        "-Wl,-rpath,$ORIGIN",
        "-o",
        "lib/libouter.so",
    )
    project.write("bind.cpp", calling("void scale(float*), outer()", "scale(0), outer()"))
    project.package(["bind.cpp"], extension='libraries = ["outer"]\nlibrary-dirs = ["lib"]')
    result, message = build(project)
    assert result == "built" and "libouter.so, which the import will not find" in message
    assert "undefined" not in message
    project.run("g++", "-shared", "-fPIC", "outer.cpp", "-o", "lib/libouter.so")
    project.write("bind.cpp", calling("void outer()", "outer()"))
    assert "scale(float*) is undefined" in build(project)[1]


@pytest.mark.parametrize(
    "library, module, words",
    [
        (1, 0, "remove -D_GLIBCXX_USE_CXX11_ABI=0"),
        (0, 1, "libc10.so defines it for libstdc++'s old"),
    ],
)
def test_the_other_abi_of_libstdcxx_is_named(project, library, module, words):
    declared = (
        "#include <string>\nnamespace c10 { void fail(const std::string&); std::string name(); }\n"
    )
    project.write(
        "c10.cpp",
        declared + "void c10::fail(const std::string&) {} std::string c10::name() { return {}; }",
    )
    abi = "-D_GLIBCXX_USE_CXX11_ABI="
    project.run("g++", "-shared", "-fPIC", f"{abi}{library}", "c10.cpp", "-o", "libc10.so")
    project.write("bind.cpp", declared + calling("", "c10::fail(c10::name())"))
    linked = f'libraries = ["c10"]\nlibrary-dirs = ["."]\ncxx-flags = ["{abi}{module}"]'
    project.package(["bind.cpp"], extension=linked)
    result, message = build(project)
    assert result == "failed" and message.count(words) == 2 and "version" not in message


def test_a_library_by_its_build_path_is_named_by_the_build_and_by_doctor(project, capsys):
    project.write("lib/scale.cpp", SCALE)
    project.run("g++", "-shared", "-fPIC", "lib/scale.cpp", "-o", "lib/libscale.so")
    project.write("bind.cpp", calling("void scale(float*)"))
    folder, library = (
        project.root / "lib",
        {"pkg/libscale.so": (project.root / "lib/libscale.so").read_bytes()},
    )
    by_name = 'libraries = ["scale"]\nlibrary-dirs = ["lib"]\nruntime-library-dirs = '
    for extension, shipped, status in (
        (f'link-flags = ["{folder}/libscale.so"]', library, "problem"),
        (f'{by_name}["{folder}"]', {}, "problem"),
        (f'{by_name}["$ORIGIN"]', {}, "warning"),
        (f'{by_name}["$ORIGIN"]', library, None),
    ):
        project.package(["bind.cpp"], extension=extension)
        assert ("will not import elsewhere" in build(project)[1]) == (status == "problem")
        wheel(project.root / "p.whl", {"pkg/_core.so": project.module().read_bytes(), **shipped})
        with contents_of(project.root / "p.whl") as contents:
            found = [check.status for check in library_checks(contents.files, is_wheel=True)]
        assert found == ([status] if status else [])
        if shipped and status:
            assert "libscale.so by that path" in said(capsys, "doctor", "p.whl", status=1)


def test_a_module_with_no_entry_point_is_named_unless_it_is_for_ctypes(project):
    project.write("b.cpp", SCALE)
    for bindings, warns in (("pybind11", True), ("none", False)):
        project.package(["b.cpp"], extension=f'bindings = "{bindings}"')
        shutil.rmtree(project.root / "build", ignore_errors=True)
        assert ("has no PyInit function" in build(project)[1]) == warns


def test_run_only_warns(project):
    project.write("bind.cpp", calling("void scale(float*)"))
    project.write("k.cu", "__global__ void k() {}")
    script = "nvcc -fatbin k.cu && g++ -shared -fPIC bind.cpp -o _core.so"
    project.cudabuild("run", "--", "sh", "-c", script, saying="scale(float*) is undefined")
    assert "undefined symbol" in project.run(
        sys.executable, "-c", "import sys\ntry: import _core\nexcept ImportError as e: print(e)"
    )
