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
            'pip install "cuda-toolkit[nvcc,cudart,cccl]==13.0.*", and unset CUDACXX',
        ),
    ],
)
def test_a_torch_that_does_not_fit_is_refused_before_any_compile(project, torch, nvcc, message):
    project.write("k.cu", "")
    setup_py(project, "CUDAExtension('m', ['k.cu'])")
    with_a_torch_of(project, *torch) if torch else project.env.pop("PYTHONPATH")
    nvcc = tool("nvcc", CUDA12_BIN) if nvcc == "12" else nvcc
    assert not compiled_sources(project.build_ext(status=2, saying=message, CUDACXX=nvcc))
