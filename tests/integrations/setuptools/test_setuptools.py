import re
import sys
import tarfile

import pytest
from support import compiled_sources, figures_in_report, kernel, run_paths

PLAIN_MODULE = """
    #include <Python.h>
    static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "plain"};
    PyMODINIT_FUNC PyInit_plain(void) { return PyModule_Create(&definition); }
"""


def function(name, value):
    return f'extern "C" int {name}() {{ return {value}; }}\n'


@pytest.mark.matrix
def test_equal_names_a_shared_source_and_ordinary_extensions(project):
    project.write(
        "a/k.cu",
        function("a", "SIZE") + kernel("SIZE", "a_kernel").replace("heavy.cuh", "../heavy.cuh"),
    )
    project.write("b/k.cu", function("b", 2))
    project.write(
        "a/k.cpp", "#include <cuda_runtime_api.h>\n" + function("c", "CUDART_VERSION > 0")
    )
    project.write("a/k.c", "int d(void) { int class = 4; return class; }")
    project.write("plain.c", PLAIN_MODULE)
    project.write(
        "setup.py",
        """
        from setuptools import Extension, setup
        from cudabuild import BuildExt, CudaExtension
        setup(
            name="two", py_modules=[], cmdclass={"build_ext": BuildExt},
            ext_modules=[
                CudaExtension("one", ["a/k.cu", "b/k.cu", "a/k.cpp", "a/k.c"], define_macros=[("SIZE", "4")]),
                CudaExtension("two", ["a/k.cu"], extra_compile_args={"nvcc": ["-DSIZE=40"]}),
                Extension("plain", ["plain.c"]),
            ],
        )
        """,
    )
    said = project.build_ext("--cuda-archs=80", "--cuda-report", "-j2")
    assert re.search(r"nvcc \d+\.\d+\.\d+ at \S+ \(", said) and "archs 80 (--cuda-archs)" in said
    assert "2 at a time (-j)" in said and "slowest: " in said
    assert [project.call(name, project.module("one*.so")) for name in "abcd"] == [4, 2, 1, 4]
    assert project.call("a", project.module("two*.so")) == 40
    project.run(sys.executable, "-c", "import plain")
    rows = project.report()["kernels"]
    assert [(k["target"], k["spill_store_bytes"] > 0) for k in rows] == [
        ("one", False),
        ("two", True),
    ]
    assert (
        "a_kernel" in said
        and "a_kernel" in (project.root / "build/cuda-report/report.md").read_text()
    )
    assert (
        str(project.root.parent) not in (project.root / "build/cuda-report/report.json").read_text()
    )
    assert "libcudart" not in project.run("readelf", "-d", project.module("one*.so"))


def test_the_gate_in_a_build(project):
    project.write("k.cu", kernel("SIZE"))
    project.package(settings="", extension='define-macros = ["SIZE=4"]')
    assert "no baseline" in project.build_ext("--cuda-check", "--cuda-archs=86", status=2)
    project.cudabuild("baseline", "--baseline", "elsewhere.json")
    project.edit("pyproject.toml", "SIZE=4", "SIZE=40")
    assert "pyproject.toml changed" in project.cudabuild(
        "check", "--baseline", "elsewhere.json", status=2
    )
    options = ("--cuda-check", "--cuda-baseline=elsewhere.json", "--cuda-report-dir=out")
    assert "archs 86 (the baseline" in project.build_ext(*options, status=1)
    again = project.build_ext(*options, status=1)
    assert (
        not compiled_sources(again) and "cudabuild baseline out --baseline elsewhere.json" in again
    )


def test_a_maintainers_gate_never_breaks_a_strangers_install(project):
    project.write("k.cu", kernel(4))
    project.package(settings='archs = ["80"]\ncheck = true')
    assert "cannot judge" in project.build_ext()
    project.build_ext(status=2, saying="there is no baseline", CUDABUILD_CHECK=1)
    project.cudabuild("baseline")
    project.write("k.cu", kernel(40))
    project.build_ext(status=1)
    project.write("PKG-INFO", "")
    said = project.build_ext()
    assert "gate is skipped" in said and "absolute report-dir" in said
    project.build_ext(status=1, CUDABUILD_CHECK=1)


def test_a_failed_build_writes_a_report_that_cannot_pass(project):
    project.write("k.cu", kernel(4))
    project.write("bind.cpp", "")
    project.package(["*.cu", "*.cpp"])
    project.build_ext()
    project.cudabuild("baseline")
    project.write("new.cu", kernel(40, "added"))
    assert "source lists" in project.cudabuild("check", status=2)
    (project.root / "new.cu").unlink()
    project.build_ext(status=2, saying="CUDABUILD_JOBS", CUDABUILD_JOBS="many")
    assert "bad setting" in project.cudabuild("check", status=2)
    project.write("bind.cpp", "nonsense")
    assert "compiling bind.cpp failed" in project.build_ext(status=1)
    assert not project.report()["complete"] and len(project.report()["kernels"]) == 1
    assert "the build failed" in project.cudabuild("check", status=2)


@pytest.mark.parametrize(
    ("package", "env", "cause"),
    [
        ({}, {"CUDA_HOME": "/nowhere", "CUDACXX": ""}, "has no bin/nvcc"),
        ({}, {"CUDA_HOME": "/a:/b", "CUDACXX": ""}, "must be one folder"),
        ({}, {"CUDABUILD_NVCC": "/bin/true"}, "not a working nvcc"),
        ({}, {"CUDABUILD_ARCHS": "35"}, "cannot build sm_35"),
        ({}, {"CUDABUILD_ARCHS": "native", "CUDA_VISIBLE_DEVICES": ""}, "no GPU was found"),
        ({}, {"CUDAHOSTCXX": "g++-99"}, "was not found"),
        ({}, {"CUDABUILD_LAUNCHER": "no-cache"}, "was not found"),
        ({}, {"CUDABUILD_REQUIRES_TOOLKIT": "<11"}, "asks for <11"),
        ({}, {"CUDABUILD_PROFILE": "debug", "PTXAS_FLAGS": "-lineinfo"}, "conflicts with"),
        ({"extension": 'nvcc-flags = ["-arch=sm_90"]'}, {}, "set twice"),
        (
            {"sources": ["k.cu", "gone.cu"]},
            {},
            "'gone.cu' of the extension pkg._core does not exist",
        ),
        ({"sources": ["src/*.cu"]}, {}, "matches no file"),
        ({"settings": "arch = 80"}, {}, "did you mean archs"),
    ],
)
def test_bad_input_gives_one_message_before_anything_compiles(project, package, env, cause):
    project.write("k.cu", kernel(4))
    project.package(**package)
    said = project.build_ext(status="fails", **env)
    assert said.count(cause) == 1 and "fix: " in said and not compiled_sources(said)


def test_a_host_compiler_that_nvcc_rejects(project):
    project.write("k.cu", kernel(4))
    project.package()
    future = project.write("g++", '#!/bin/sh\nexec g++ -U__GNUC__ -D__GNUC__=99 "$@"\n')
    future.chmod(0o755)
    assert "rejects the host compiler" in project.build_ext(status="fails", CUDAHOSTCXX=future)
    assert "rejects the host compiler" in project.cudabuild("doctor", status=1, CUDAHOSTCXX=future)


def test_a_variable_replaces_a_hard_coded_arch(project):
    project.write("k.cu", kernel(4))
    project.package(
        settings="",
        extension='nvcc-flags = ["-gencode", "arch=compute_35,code=sm_35", "-ccbin=g++"]',
    )
    said = project.build_ext(CUDABUILD_ARCHS="90", CUDAHOSTCXX="never-used")
    assert "which replaces -gencode arch=compute_35" in said and "redefinition" not in said
    assert [k["arch"] for k in project.report()["kernels"]] == ["sm_90"]


def test_odd_paths_and_defines_stay_text(new_project):
    project = new_project("my prójèct; a|b <$x> #1")
    text = "a,b 'c' $HOME `d` ; | < \\\\n \\\" ="
    check = f'static_assert(same(TEXT, "{text}") && same(HOST, "1,2"));\n'
    same = "constexpr bool same(const char* a, const char* b) { return *a == *b && (!*a || same(a + 1, b + 1)); }\n"
    project.write("=é d'ir/sa me.h", same + check)
    project.write(
        "=é d'ir/k;#|<.cu", '#include "sa me.h"\n__global__ void k() {}\n' + function("value", 7)
    )
    project.write("=é d'ir/b$|.cpp", '#include "sa me.h"\n')
    macros = f"define-macros = {{ TEXT = '''\"{text}\"''' }}\ncxx-flags = ['-DHOST=\"1,2\"']"
    project.package(["=é d'ir/*.c*"], extension=macros)
    project.build_ext()
    assert project.call() == 7 and project.report()["kernels"][0]["source"] == "=é d'ir/k;#|<.cu"
    assert not compiled_sources(project.build_ext())
    project.write("=é d'ir/sa me.h", same)
    project.cudabuild("check", "--no-baseline", status=2, saying="sa me.h changed")
    assert len(compiled_sources(project.build_ext())) == 2


@pytest.mark.parametrize("base", ["cudabuild.BuildExt", "setuptools.command.build_ext.build_ext"])
def test_a_users_subclass_keeps_its_say(project, base):
    project.write("k.cu", function("value", "SIZE") + kernel(4))
    project.package()
    project.write(
        "setup.py",
        f"""
        import os, cudabuild, setuptools, setuptools.command.build_ext
        class Mine({base}):
            def build_extension(self, ext):
                ext.define_macros.append(("SIZE", "5"))
                super().build_extension(ext)
                print("linked", os.path.exists(self.get_ext_fullpath(ext.name)))
        setuptools.setup(cmdclass={{"build_ext": Mine}})
        """,
    )
    assert "linked True" in project.build_ext("--cuda-report")
    assert project.call() == 5 and project.report()["complete"]


def test_an_optional_extension_may_fail(project):
    project.write("k.cu", kernel(4))
    extension = 'cudabuild.CudaExtension("fast", ["k.cu"], optional=True)'
    project.write(
        "setup.py",
        f"import cudabuild, setuptools\nsetuptools.setup(name='x', ext_modules=[{extension}])",
    )
    project.build_ext("--cuda-archs=80")
    assert len(list(project.root.rglob("fast*.so"))) == 2
    project.build_ext(CUDABUILD_NVCC="/nowhere")
    assert not list(project.root.rglob("fast*.so"))
    assert "optional extension fast" in project.cudabuild("check", "--no-baseline", status=2)


def test_other_projects_are_untouched(project):
    project.write("pyproject.toml", "")
    code = """
import sys, setuptools
print(not hasattr(setuptools.Distribution().get_command_class("build_ext"), "cuda_report"))
print(sorted(name for name in sys.modules if name.startswith(("cudabuild", "msgspec"))))
"""
    assert project.run(sys.executable, "-c", code).splitlines() == [
        "True",
        "['cudabuild', 'cudabuild.integrations', 'cudabuild.integrations.setuptools', 'cudabuild.integrations.setuptools.hook']",
    ]


@pytest.mark.matrix
def test_an_sdist_needs_no_toolkit_and_builds_a_wheel(project, venv):
    project.write(
        "src/k.cu",
        "#include <lib/deep.cuh>\n#include <pybind11/pybind11.h>\n"
        + kernel("SIZE")
        + 'PYBIND11_MODULE(_core, m) { m.attr("n") = SIZE; }',
    )
    project.write("include/lib/deep.cuh", '#if __CUDA_ARCH__\n#include "table.def"\n#endif')
    project.write("include/lib/table.def", "")
    project.write("flags.txt", "-DSIZE=40")
    project.write("cuda-baseline.json", "{}")
    project.package(
        ["src/*.cu"],
        extension='include-dirs = ["include", "."]\nnvcc-flags = ["-optf", "flags.txt"]',
    )
    project.run(
        sys.executable, "-m", "build", "--sdist", "--no-isolation", CUDABUILD_NVCC="/nowhere"
    )
    with tarfile.open(project.root / "dist/pkg-1.tar.gz") as sdist:
        assert {"pkg-1/cuda-baseline.json", "pkg-1/include/lib/table.def"} <= set(sdist.getnames())
    venv.install(
        project, "dist/pkg-1.tar.gz", CUDABUILD_REPORT_DIR=project.root / "build/cuda-report"
    )
    assert project.run(venv.python, "-I", "-c", "import pkg._core as c; print(c.n)") == "40\n"
    assert figures_in_report(project.report()) == project.plain_figures(
        project.write("p.cu", kernel(40))
    )
    assert not [path for path in run_paths(project, venv.module()) if "pip-" in path]


def test_isolated_and_editable_installs_share_their_objects(project, venv):
    project.write(
        "k.cu", "#include <cudabuild/check.h>\n#include <pybind11/detail/common.h>\n" + kernel(4)
    )
    project.write("v.cu", function("value", 1))
    project.package(requires=["cuda-toolkit[nvcc,cudart,cccl]"])
    wheels_only = {"CUDACXX": ""}
    first = venv.install(project, ".", **wheels_only)
    assert "a wheel among the build's requirements" in first and compiled_sources(first) == [
        "k.cu",
        "v.cu",
    ]
    project.write("v.cu", function("value", 2))
    assert compiled_sources(venv.install(project, "-e", ".", **wheels_only)) == ["v.cu"]
    assert project.call() == 2 and len(project.report()["kernels"]) == 1
    assert "Nothing spills" in project.cudabuild("explain", "k", **wheels_only)


def test_setup_py_under_pip_with_a_glob_and_a_generated_source(project):
    project.write("pyproject.toml", "")
    project.write("src/k.cu", "__global__ void k() {}")
    project.write(
        "setup.py",
        """
        import pathlib, cudabuild, setuptools
        class Generating(cudabuild.BuildExt):
            def run(self):
                pathlib.Path("made.cu").write_text("__global__ void made() {}")
                super().run()
        module = cudabuild.CudaExtension("m", ["src/*.cu", "made.cu"], archs=80)
        setuptools.setup(name="m", py_modules=[], ext_modules=[module], cmdclass={"build_ext": Generating})
        """,
    )
    project.run(sys.executable, "-m", "build", "--wheel", "--no-isolation")
    project.cudabuild("baseline")
    added = project.write("src/new.cu", "")
    assert "matching src/*.cu changed" in project.cudabuild("check", status=2)
    added.unlink()
    project.edit("setup.py", "archs=80", "archs=90")
    assert "setup.py changed" in project.cudabuild("check", status=2)


def test_threads_of_a_subclass_static_libraries_and_debug(project):
    project.write(
        "setup.py",
        """
        import cudabuild, setuptools
        from setuptools.command.build_ext import build_ext
        class ByName(build_ext):
            def build_extensions(self):
                build_ext.build_extensions(self)
        modules = [cudabuild.CudaExtension(n, [f"{n}.cpp"], archs=80, extra_link_args=["-Ll", "-lw"]) for n in "ab"]
        setuptools.setup(name="m", py_modules=[], ext_modules=modules, cmdclass={"build_ext": ByName})
        """,
    )
    for own, library in ((1, 10), (2, 10), (2, 20)):
        project.write("l/w.c", f"int w(void) {{ return {library}; }}")
        project.run("sh", "-c", "cd l && gcc -fPIC -c w.c && ar rcs libw.a w.o")
        for name in "ab":
            project.write(
                f"{name}.cpp", 'extern "C" int w();\n' + function("value", f"{own} + w()")
            )
        project.build_ext("-j2", "--debug")
        assert [project.call(module=project.module(f"{n}.*.so")) for n in "ab"] == [
            own + library
        ] * 2
    assert ".debug_info" in project.run("readelf", "-S", project.module("a.*.so"))
