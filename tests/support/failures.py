"""For each recogniser: a script that fails in its way, and words that the explanation must have.

Run this file to record the scripts' output in tests/data/failures.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

LOGS = Path(__file__).resolve().parents[1] / "data/failures"
TORCH = LOGS.parents[2] / ".tools/torch/site-packages/torch"
EMPTY = "__global__ void k() {}"


def nvcc(source, flags="", phase="-cubin"):
    return f"cat > k.cu <<'END'\n{source}\nEND\nnvcc {flags} {phase} k.cu"


def gxx(source, flags="-fsyntax-only"):
    return f"cat > bind.cpp <<'END'\n{source}\nEND\ng++ bind.cpp {flags}"


def with_torch(source):
    """Only the errors, since the notes quote torch's headers."""
    flags = "-std=c++20 -fsyntax-only -Itorch/include 2>&1 | grep error:; false"
    return f"ln -s '{TORCH}' torch\n" + gxx(source, flags)


def nvrtc(source, option="-std=c++17"):
    return f"""python - <<'END'
from cuda.bindings import nvrtc
_, program = nvrtc.nvrtcCreateProgram({source.encode()!r}, b"k.cu", 0, [], [])
nvrtc.nvrtcCompileProgram(program, 1, [{option.encode()!r}])
log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
nvrtc.nvrtcGetProgramLog(program, log)
raise SystemExit(log.rstrip(b"\\0").decode())
END"""


def host_compiler_gets(signal):
    script = f"#!/bin/sh\\nkill -{signal} \\$\\$\\n"
    return f'printf "{script}" > cc1plus; chmod +x cc1plus\n' + gxx("", "-B. -c")


def imported(build):
    return f"{build}\npython -c 'import m' 2>&1 | tail -n 1; false"


def quoting(*lines):
    """For a tool or a release that this machine cannot have: only its own message."""
    return "cat <<'END'\n{}\nEND\nfalse".format("\n".join(lines))


def python(code, variables="", lines=1):
    run = f"PYTHONPATH='{TORCH.parent}' {variables} python -"
    return f"{run} 2>&1 <<'END' | tail -n {lines}\n{code}\nEND\nfalse"


def torchs_build(code, variables="", lines=1):
    return python(f"import torch.utils.cpp_extension as e\n{code}", variables, lines)


def runtime_error(name):
    main = f'int main() {{ printf("CUDA error: %s\\n", cudaGetErrorString({name})); return 1; }}'
    return nvcc(f"#include <cstdio>\n{main}", phase="") + " && ./a.out"


CALLS = "__device__ void far(float*);\n__global__ void {}k(float* p) {{ far(p); }}\nint main() {{ k<<<1, 1>>>(0); }}"
FAR = "__device__ void far(float* p) { float a[60]; for (int i = 0; i < 60; ++i) a[i] = p[i]; __syncthreads(); for (int i = 0; i < 60; ++i) p[99 - i] = a[i]; }"
USES_F = "echo 'int f(); int g() { return f(); }' > m.c; echo 'int f() { return 0; }' > f.c\n"

CASES = {
    "killed": (host_compiler_gets("KILL"), "lack of memory"),
    "disk-full": (gxx("int x;", "-S -o /dev/full"), "the disk is full"),
    "host-too-new": (nvcc(EMPTY, "-U__GNUC__ -D__GNUC__=99"), "CUDAHOSTCXX"),
    "no-cxx": ("export GCC_EXEC_PREFIX=/nowhere/\n" + gxx(""), "without the g++"),
    "libc-clash": (
        # The declaration that glibc 2.42 added.
        "echo 'extern \"C\" double rsqrt(double) noexcept(true);' > mathcalls.h\n"
        + nvcc('#include "mathcalls.h"'),
        "clash with this system's C library",
    ),
    "mixed-versions": (
        "printf '.version 99.9\\n.target sm_80\\n' > k.ptx; nvcc -arch=sm_80 -cubin k.ptx",
        "come from different releases",
    ),
    "crash": (host_compiler_gets("SEGV"), "a fault of the compiler"),
    "unknown-arch": (nvcc(EMPTY, "-arch=sm_37"), "cannot build sm_37"),
    "host-flag": (nvcc(EMPTY, "-march=native"), "-Xcompiler=-march=native"),
    "nvcc-flag": (gxx("", "--use_fast_math -c"), "move it to nvcc-flags"),
    "old-standard": (
        nvcc("#include <cub/version.cuh>\n#include <cub/config.cuh>", "-std=c++14"),
        "-std=c++17",
    ),
    "extended-lambda": (nvcc("void f() { auto g = [] __device__ {}; }"), '"--extended-lambda"'),
    "relaxed-constexpr": (
        nvcc("constexpr int f(int n) { return n; }\n__global__ void k(int* p) { *p = f(*p); }"),
        '"--expt-relaxed-constexpr"',
    ),
    "nvrtc-header": (nvrtc("#include <cmath>"), "has no host or toolkit headers"),
    "nvrtc-option": (nvrtc(EMPTY, "-O3"), "NVRTC has no option -O3"),
    "nvrtc-host-code": (nvrtc("int f() { return 0; }"), "takes no host code"),
    "missing-header": (gxx("#include <cusparse.h>"), "cuda-toolkit[cusparse]"),
    "cuda-in-cpp": (gxx("void k();\nvoid f() { k<<<1, 1>>>(); }"), "name that file .cu"),
    "standard-header": (nvcc("__global__ void k(float* p) { *p = FLT_MAX; }"), "include <cfloat>"),
    "device-properties": (
        nvcc("int f(cudaDeviceProp p) { return p.clockRate; }"),
        "CUDA 13 removed clockRate",
    ),
    "cccl-member": (
        nvcc("#include <cub/thread/thread_operators.cuh>\nauto add = cub::Sum();"),
        "for cub::Sum, use cuda::std::plus<>",
    ),
    "torch-dispatch": (
        with_torch(
            "#include <ATen/Dispatch.h>\n#include <ATen/core/Tensor.h>\n"
            'void f(at::Tensor x) { AT_DISPATCH_FLOATING_TYPES(x.type(), "f", [&] {}); }'
        ),
        "x.scalar_type()",
    ),
    "torch-name": (
        with_torch('#include <c10/util/Exception.h>\nvoid f() { AT_CHECK(true, "f"); }'),
        "for AT_CHECK, use TORCH_CHECK",
    ),
    "half-operators": (
        nvcc(
            "#include <cuda_fp16.h>\n__global__ void k(half* p) { p[0] = p[1] * p[2]; }",
            "-D__CUDA_NO_HALF_OPERATORS__ -D__CUDA_NO_HALF_CONVERSIONS__",
        ),
        "-U__CUDA_NO_HALF_OPERATORS__",
    ),
    "newer-arch": (
        nvcc(
            '__global__ void k() { asm volatile("cp.async.wait_all;"); }',
            "-gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_80,code=sm_80",
            "-fatbin",
        ),
        "needs sm_80 or newer, and failed for sm_75",
    ),
    "too-much-shared": (
        nvcc(
            "__global__ void k(int* p) { __shared__ int s[16384]; s[*p] = 1; __syncthreads(); *p = s[1]; }"
        ),
        "k(int*) has 65536 bytes",
    ),
    "needs-rdc": (nvcc(CALLS.format("")), "far(float*) is device code of another file"),
    "device-launch": (nvcc(EMPTY + "\n__global__ void outer() { k<<<1, 1>>>(); }"), "rdc = true"),
    "device-link": (
        nvcc(CALLS.format(""), "-rdc=true", "-dlink"),
        "defines the device code far(float*)",
    ),
    "callee-registers": (
        f"echo '{FAR}' > far.cu\n"
        + nvcc(
            CALLS.format("__launch_bounds__(1024, 2) "), "-arch=sm_80 -rdc=true far.cu", "-dlink"
        ),
        "-maxrregcount=32",
    ),
    "relocation-overflow": (
        gxx(
            "static char code[3000000000], last[8];\nchar* f(int n) { return n ? code : last; }",
            "-fPIC -shared",
        ),
        "build fewer archs",
    ),
    "not-pic": (
        "echo 'int n; int f() { return n; }' > f.c; gcc -fno-PIC -c f.c; gcc -shared f.o",
        "-Xcompiler=-fPIC",
    ),
    "missing-library": (gxx("", "-shared -lcufft"), "libcufft-dev"),
    "missing-lib-file": (
        quoting("LINK : fatal error LNK1181: cannot open input file 'cublas.lib'"),
        "does not find cublas.lib",
    ),
    "defined-twice": (gxx("void f() {}", "bind.cpp -shared"), "several sources define f()"),
    "undefined-symbol": (
        gxx("template <class T> void scale(T*);\nint main() { scale((float*)0); }", ""),
        "template void scale<float>(float*);",
    ),
    "symbol-at-import": (
        imported(
            gxx(
                "namespace c10::cuda { int SetDevice(int); }\nint f() { return c10::cuda::SetDevice(0); }",
                "-fPIC -shared -o m.so",
            )
        ),
        "install the module's build for this torch",
    ),
    "library-at-import": (
        imported(
            USES_F
            + "gcc -shared f.c -o libcublas.so.13; gcc -shared m.c -L. -l:libcublas.so.13 -o m.so"
        ),
        "built for CUDA 13",
    ),
    "old-libstdcxx": (
        imported(
            USES_F
            + "echo 'GLIBCXX_3.4.99 { f; };' > map; gcc -shared f.c -Wl,--version-script=map,-soname=libstdc++.so.6 -o new.so\n"
            "gcc -shared m.c new.so -o m.so"
        ),
        "lacks GLIBCXX_3.4.99",
    ),
    "no-kernel-image": (runtime_error("cudaErrorNoKernelImageForDevice"), "no code for this GPU"),
    "ptx-too-new": (runtime_error("cudaErrorUnsupportedPtxVersion"), "newer than the driver"),
    "old-driver": (runtime_error("cudaErrorInsufficientDriver"), "update the driver"),
    "driver-mismatch": (runtime_error("cudaErrorSystemDriverMismatch"), "reboot"),
    "no-gpu": (runtime_error("cudaErrorNoDevice"), "CUDA_VISIBLE_DEVICES"),
    "gpu-memory": (runtime_error("cudaErrorMemoryAllocation"), "the GPU ran out of memory"),
    "launch-resources": (runtime_error("cudaErrorLaunchOutOfResources"), "fewer threads"),
    "illegal-address": (runtime_error("cudaErrorIllegalAddress"), "compute-sanitizer"),
    "triton-resources": (
        python("import triton\nraise triton.OutOfResources(98304, 65536, 'shared memory')"),
        "98304 for a limit of 65536",
    ),
    "torch-without-cuda": (
        quoting("AssertionError: Torch not compiled with CUDA enabled"),
        "a CUDA build of torch",
    ),
    "built-without-cuda": (quoting("RuntimeError: Not compiled with GPU support"), "FORCE_CUDA=1"),
    "host-too-old": (
        quoting("g++: error: unrecognized command line option '-std=c++17'"),
        "a newer g++",
    ),
    "visual-studio": (
        quoting(
            "host_config.h(153): fatal error C1189: #error:  -- unsupported Microsoft Visual Studio version!"
        ),
        "older MSVC toolset",
    ),
    "no-msvc": (quoting("nvcc fatal   : Cannot find compiler 'cl.exe' in PATH"), "x64 Native"),
    "no-compiler": (nvcc(EMPTY, "-ccbin /nowhere/g++"), "install gcc and g++"),
    "no-cicc": (quoting("sh: 1: cicc: not found"), "does not find cicc"),
    "std-function": (
        quoting("bits/std_function.h:435:145: error: parameter packs not expanded with '...':"),
        "put a newer toolkit first",
    ),
    "pybind11-cast": (
        quoting("pybind11/cast.h:45:120: error: expected template-name before '<' token"),
        "newer toolkit or pybind11",
    ),
    "nvrtc-arch": (nvrtc(EMPTY, "-arch=sm_999"), "does not know the GPU's arch"),
    "math-constants": (
        quoting(r'C:\demo\k.cu(3): error: identifier "M_LOG2E" is undefined'),
        "-D_USE_MATH_DEFINES",
    ),
    "texture-references": (nvcc("texture<float, 2> image;"), "cudaTextureObject_t"),
    "own-atomic-add": (
        nvcc("__device__ double atomicAdd(double* p, double x) { return *p += x; }"),
        "__CUDA_ARCH__ < 600",
    ),
    "second-cub": (
        quoting(
            "thrust/system/cuda/config.h:79:2: error: #error The version of CUB in your include path is not compatible with this release of Thrust."
        ),
        "unset CUB_HOME",
    ),
    "small-macro": (
        quoting("dispatch_segmented_sort.cuh(338): error: invalid combination of type specifiers"),
        "-DWIN32_LEAN_AND_MEAN",
    ),
    "no-pkg-resources": (
        "python -S -c 'import pkg_resources' 2>&1 | tail -n 1; false",
        '"setuptools<70"',
    ),
    "build-isolation": (
        quoting(
            '  File "/tmp/pip-build-env-0/overlay/setuptools/build_meta.py", line 317, in run_setup',
            "ModuleNotFoundError: No module named 'torch'",
        ),
        "isolated environment",
    ),
    "torch-cuda-mismatch": (
        torchs_build("e.torch.version.cuda = '11.8'\ne._check_cuda_version('g++', '12')"),
        "a toolkit of CUDA 11.8",
    ),
    "no-toolkit": (torchs_build("e.CUDA_HOME = None\ne._join_cuda_home()"), "set CUDA_HOME"),
    "toolkit-too-old": (
        quoting("RuntimeError: demo is only supported on CUDA 11.7 and above."),
        "needs CUDA 11.7 or newer",
    ),
    "torch-unknown-arch": (
        torchs_build("e._get_cuda_arch_flags()", "TORCH_CUDA_ARCH_LIST=19.0"),
        "upgrade torch",
    ),
    "torch-no-archs": (
        quoting("    arch_list[-1] += '+PTX'", "IndexError: list index out of range"),
        "TORCH_CUDA_ARCH_LIST=",
    ),
    "no-ninja": (
        torchs_build("e.os.environ['PATH'] = ''\ne.verify_ninja_availability()"),
        "pip install ninja",
    ),
    "cu-under-setuptools": (
        "touch k.cu\n"
        + python(
            "from setuptools import Extension, setup\n"
            "setup(ext_modules=[Extension('m', ['k.cu'])], script_args=['build_ext'])"
        ),
        "cudabuild.BuildExt",
    ),
    "cross-device-link": (
        quoting("error: [Errno 18] Invalid cross-device link: 'demo.whl' -> 'cache/demo.whl'"),
        "--no-cache-dir",
    ),
    "cmake-no-toolset": (
        quoting("CMake Error at CMakeLists.txt:2 (project):", "  No CUDA toolset found."),
        "Visual Studio Integration",
    ),
    "cmake-no-nvcc": (
        "echo 'cmake_minimum_required(VERSION 3.24)\nproject(demo CUDA)' > CMakeLists.txt\n"
        "cmake -B build -DCMAKE_CUDA_COMPILER=nowhere -DCMAKE_CUDA_ARCHITECTURES=80 2>&1"
        " | sed 's|/.*/Modules/||' | grep -A4 Error | head -n 5; false",
        "set CUDACXX",
    ),
    "dll-at-import": (
        quoting(
            "ImportError: DLL load failed while importing _C: The specified module could not be found."
        ),
        "os.add_dll_directory",
    ),
    "no-operator": (
        python("import torch\ntorch.library.register_fake('torchvision::nms')(print)"),
        "operator of torchvision",
    ),
    "not-built": (
        "mkdir demo; python -c 'import demo._C' 2>&1 | tail -n 1; false",
        "no compiled module demo._C",
    ),
    "no-init-function": (imported(gxx("", "-shared -o m.so")), "name it m in PYBIND11_MODULE"),
    "numpy-abi": (quoting("AttributeError: _ARRAY_API not found"), '"numpy<2"'),
}


def output_of(name):
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {
            "TMPDIR": ".",
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        }
        done = subprocess.run(
            ["sh", "-c", f"exec 2>&1\n{CASES[name][0]}"],
            cwd=folder,
            env=env,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert done.returncode, f"{name} did not fail"
        return done.stdout.replace(f"{folder}/", "")


if __name__ == "__main__":
    LOGS.mkdir(exist_ok=True)
    for case in sys.argv[1:] or CASES:
        (LOGS / f"{case}.log").write_text(
            re.sub(r"/\S*/(?=include/)", "/usr/local/cuda/", output_of(case))
        )
