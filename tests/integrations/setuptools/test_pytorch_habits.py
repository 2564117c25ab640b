"""torch's arguments and habits, on sources that need none of its headers."""

import pytest
from support import CUDA12_BIN, NVCC, compiled_sources, kernel, tool
from support.pytorch import python, with_a_torch_of

IMPORT = "import setuptools\nfrom cudabuild.torch import *\nfrom cudabuild.torch import CUDA_HOME\n"


def setup_py(project, extensions, command="BuildExtension", head=""):
    arguments = (
        f"name='m', py_modules=[], ext_modules=[{extensions}], cmdclass={{'build_ext': {command}}}"
    )
    project.write("setup.py", f"{IMPORT}{head}\nsetuptools.setup({arguments})")


@pytest.fixture
def project(project):
    with_a_torch_of(project, "2.14.0+cu130", "13.0")
    project.env["TORCH_CUDA_ARCH_LIST"] = "8.0"
    return project


def test_lists_dicts_options_subclasses_and_plain_extensions(project):
    value = 'extern "C" int {}() {{ return BASE + sizeof(STR(TORCH_EXTENSION_NAME)); }}'
    text = "#define SPELL(x) #x\n#define STR(x) SPELL(x)\n"
    project.write("k.cu", kernel(4) + text + value.format("value"))
    project.write("v.cpp", text + value.format("host"))
    extensions = """
        CUDAExtension('a', ['k.cu', 'v.cpp'], extra_compile_args=['-DBASE=10', '-Dmy_arch'], with_cuda=True),
        setuptools.Extension('bb', ['k.cu', 'v.cpp'], extra_compile_args={
            'cxx': ['-DBASE=20'], 'nvcc': ['-DBASE=30', '-gencode', 'arch=compute_90,code=sm_90']})"""
    subclass = (
        "class Mine(BuildExtension.with_options(no_python_abi_suffix=True, use_ninja=False)): pass"
    )
    setup_py(project, extensions, "Mine", subclass)
    said = project.build_ext(MAX_JOBS=2, saying="2 at a time (MAX_JOBS)")
    assert "'with_cuda' is ignored" in said and "TORCH_CUDA_ARCH_LIST is ignored" in said
    values = [
        project.call(f, project.module(f"{m}.so")) for m in ("a", "bb") for f in ("value", "host")
    ]
    assert values == [12, 12, 33, 23]
    assert [(k["target"], k["arch"]) for k in project.report()["kernels"]] == [
        ("a", "sm_80"),
        ("bb", "sm_90"),
    ]


def test_c_files_and_flags_as_torchs_ninja_file_gives_them(project):
    text = """
        #define SPELL(x) #x
        #define STR(x) SPELL(x)
        static_assert(sizeof(STR(TORCH_EXTENSION_NAME)) == 2 && __cplusplus >= 201703L);
        extern "C" int value() { return VALUE; }"""
    project.write("a.c", text.replace("VALUE", "A + B + C + sizeof(TEXT) + sizeof(QUOTED)"))
    project.write("b.c", text.replace("VALUE", "C"))
    extensions = r"""
        CppExtension('a', ['a.c'], define_macros=[('QUOTED', r'\"xyz\"')],
                     extra_compile_args={'cxx': ['-DA=10 -DB=200', r'-DTEXT=\"x\"']}),
        setuptools.Extension('b', ['b.c'], define_macros=[('C', '3000')])"""
    setup_py(project, extensions)
    project.build_ext(CFLAGS="-DC=3000")
    assert [project.call(module=project.module(f"{m}.*.so")) for m in "ab"] == [3216, 3000]


def test_torchs_variables(project):
    project.write("dnn/include/mine.h", "#define A 1")
    project.write("more/other.h", "#define B 20")
    project.write("dnn.c", "int from_dnn(void) { return 4000; }")
    (project.root / "dnn/lib").mkdir()
    project.run("gcc", "-shared", "-fPIC", "dnn.c", "-o", "dnn/lib/libmine.so")
    project.write("first", '#!/bin/sh\ntouch launched\nexec "$@"').chmod(0o755)
    value = 'extern "C" int from_dnn(); extern "C" int value() { return A + B + C + from_dnn(); }'
    project.write("k.cu", f"#include <mine.h>\n#include <other.h>\n{kernel(4)}{value}")
    setup_py(project, "CUDAExtension('m', ['k.cu'], extra_link_args=['-lmine', '-lcudadevrt'])")
    project.env |= {"CUDNN_HOME": "dnn", "CUDA_INC_PATH": "more", "LD_LIBRARY_PATH": "dnn/lib"}
    said = project.build_ext(PYTORCH_NVCC=f"./first {NVCC} -DC=300", CUDAARCHS=90, CC="cc")
    assert "(PYTORCH_NVCC), with cc" in said and (project.root / "launched").exists()
    assert project.call(module=project.module("m.*.so")) == 4321
    assert [k["arch"] for k in project.report()["kernels"]] == ["sm_80"]
    code = "from cudabuild.torch import *; print(include_paths('cuda'), library_paths('cuda', True, None))"
    said = python(project, code)
    assert all(f"{project.root}/{name}'" in said for name in ("dnn/include", "more", "dnn/lib"))


CATCHING = """
class Mine(BuildExtension):
    def run(self):
        try: super().run()
        except Exception as error: print("going on without:", error)
"""


def test_a_subclass_catches_a_failure_unless_the_gate_is_on(project):
    project.write("v.cpp", "#error no")
    setup_py(project, "CppExtension('m', ['v.cpp'])", "Mine", CATCHING)
    project.build_ext(saying="going on without: compiling v.cpp failed")
    assert "going on" not in project.build_ext("--cuda-check", status=1)


THEIRS = "import sys, types\nm = sys.modules['torch.utils.cpp_extension'] = types.ModuleType('m')\n"
PATCHING = """
class BuildExtension(BuildExtension):
    def build_extension(self, ext):
        self.compiler._compile = print
        super().build_extension(ext)
"""


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (f"{THEIRS}m._write_ninja_file = lambda **_: 0", "cpp_extension._write_ninja_file, which"),
        ("import cudabuild.torch as m; m._get_cuda_arch_flags = list", "._get_cuda_arch_flags"),
        (PATCHING, "replaces its compiler's method _compile"),
        (f"{THEIRS}m.CUDA_HOME = '/nowhere'", "the script's CUDA_HOME is '/nowhere'"),
    ],
)
def test_a_patch_of_torchs_build_is_never_ignored(project, head, message):
    project.write("k.cu", "")
    setup_py(project, "CUDAExtension('m', ['k.cu'])", head=head)
    assert not compiled_sources(project.build_ext(status=2, saying=message))


def test_a_rocm_torch_builds_by_itself(project):
    folder = "../other/site-packages/torch"
    project.write(f"{folder}/__init__.py", "")
    project.write(f"{folder}/version.py", "__version__ = '2.14.0'\nhip: Optional[str] = '7.2.1'")
    project.write(f"{folder}/utils/cpp_extension.py", "CUDAExtension, load, CUDA_HOME = 1, 2, 3")
    code = (
        "from cudabuild.torch import CUDAExtension as a, load as b, CUDA_HOME as c; print(a, b, c)"
    )
    said = python(project, code)
    assert said.count("with no report or gate") == 1 and said.endswith("1 2 3\n")


def test_load_as_stylegan_calls_it(project):
    project.write(
        "../other/site-packages/torch/__init__.py", "class _C: _dispatch_get_all_op_names = list"
    )
    project.write("../other/site-packages/torch/include/noisy.h", "static int unused;")
    project.write(
        "m.c",
        """
        #include <Python.h>
        #include <noisy.h>
        PyMODINIT_FUNC PyInit_plugin() {
          static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "plugin"};
          PyObject* module = PyModule_Create(&definition);
          PyModule_AddIntConstant(module, "value", int(V));
          return module;
        }""",
    )
    code = """
import importlib, os
from cudabuild.torch import load
for n in (1, 2):
    m = load("plugin", iter(["m.c"]), iter([f"-DV={n} -Wall -Werror"]), build_directory="out")
    print(importlib.import_module("plugin").value, os.path.samefile(m.__file__, "out/plugin.so"))
    os.link = lambda *_: os.mkdir("/")  # as on a file system without hard links
"""
    assert python(project, code).endswith("1 True\n2 True\n")
    assert python(project, "import plugin; print(plugin.value)", cwd="out") == "2\n"


def test_dlink_libraries(project):
    project.write("callee.cu", "__device__ int f(int n) { return n + 1; }")
    project.run(
        NVCC,
        "-arch=sm_80",
        "-rdc=true",
        "-Xcompiler=-fPIC",
        "-lib",
        "callee.cu",
        "-o",
        "libparts.a",
    )
    project.write(
        "k.cu",
        '__device__ int f(int);\n__global__ void k(int* p) { *p = f(*p); }\nextern "C" int value() { return k != 0; }',
    )
    options = "dlink=True, dlink_libraries=['parts'], libraries=['parts'], library_dirs=['.'], extra_compile_args={'nvcc': ['-rdc=true']}"
    setup_py(project, f"CUDAExtension('m', ['k.cu'], {options})")
    project.build_ext()
    assert project.call(module=project.module("m.*.so")) == 1 and project.report()["complete"]


def test_a_cpp_extension_needs_no_toolkit_and_follows_its_torch(project):
    project.write("v.cpp", "")
    setup_py(project, "CppExtension('m', ['v.cpp'])", head="assert CUDA_HOME is None")
    for version in ("2.13.0+cpu", "2.14.0+cpu"):
        with_a_torch_of(project, version, None)
        if built := list(project.root.glob("m.*.so")):
            project.cudabuild(
                "doctor", *built, status=1, saying="torch 2.13.0+cpu, but 2.14.0+cpu is installed"
            )
        assert "v.cpp" in compiled_sources(project.build_ext(CUDABUILD_NVCC="/nowhere"))


def test_paths(project):
    code = "from cudabuild.torch import *; from cudabuild.torch import CUDA_HOME as h; import os\n"
    code += "has = lambda folders, name: any(os.path.exists(f'{f}/{name}') for f in folders)\n"
    code += (
        "print(has([h], 'bin/nvcc'), len(include_paths()), has(include_paths('cuda'), 'cuda.h'),"
    )
    code += (
        " has(library_paths(cuda=True), 'libcudart_static.a'), has(library_paths(), 'libc10.so'))"
    )
    assert python(project, code) == "True 2 True True True\n"


@pytest.mark.parametrize(
    ("torch", "nvcc", "message"),
    [
        (None, NVCC, "pip install --no-build-isolation"),
        (("2.14.0+cpu", None), NVCC, "was built without CUDA"),
        (("2.10.0+cu128", "12.8"), NVCC, 'pip install --upgrade "torch>=2.11"'),
        (
            ("2.14.0", "13.0"),
            "12",
            'pip install "cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]==13.0.*", and unset CUDACXX',
        ),
    ],
)
def test_a_torch_that_does_not_fit_is_refused_before_any_compile(project, torch, nvcc, message):
    project.write("k.cu", "")
    setup_py(project, "CUDAExtension('m', ['k.cu'])")
    with_a_torch_of(project, *torch) if torch else project.env.pop("PYTHONPATH")
    nvcc = tool("nvcc", CUDA12_BIN) if nvcc == "12" else nvcc
    assert not compiled_sources(project.build_ext(status=2, saying=message, CUDACXX=nvcc))
