"""The same words have several causes, so a recogniser needs its evidence."""

import io

import pytest
from support import DATA
from support.binaries import said

from cudabuild.analysis.logs import read_log
from cudabuild.diagnosis.recogniser import Circumstances
from cudabuild.diagnosis.table import diagnose
from cudabuild.doctor import checks as doctor

UNKNOWN = "does not know the cause. The first error is: "
SEGFAULT = "Segmentation fault (core dumped)"
NVCC = "/usr/local/cuda/bin/nvcc -c k.cu -o k.o"
NO_TORCH = "ModuleNotFoundError: No module named 'torch'"
TYPO = 'k.cu(3): error: identifier "typo" is undefined'
PROBE = "/usr/bin/ld: cannot find -laio\ncollect2: error: ld returned 1 exit status"
CAUGHT = "a.py:1: UserWarning: Failed to load: libjpeg.so.9: cannot open shared object file"
FIGURES = (DATA / "logs/spill.13.0.log").read_text()


def gaps_of(log):
    return read_log(io.BytesIO(f"{log}\n".encode()), "log").unmeasured


def lacks(file):
    return f"ImportError: {file}: cannot open shared object file: No such file or directory"


def undefined(symbol, user="_C.so"):
    return f"ImportError: /env/{user}: undefined symbol: {symbol}"


@pytest.mark.parametrize(
    "log, words",
    [
        # Who crashed, and whose memory ran out
        (f"$ python a.py\n{SEGFAULT}", UNKNOWN + SEGFAULT),
        (f"$ nvcc k.cu && ./a.out\n{SEGFAULT}", UNKNOWN),
        (f"$ nvcc k.cu\n$ ./a.out\n{SEGFAULT}", UNKNOWN),
        (f"./test\n{SEGFAULT}\nmake: *** [Makefile:9: test] Error 139", UNKNOWN),
        (f"{NVCC}\n{SEGFAULT}", "a compiler crashed"),
        (f"{SEGFAULT}\nmake: *** [Makefile:9: k.o] Error 139", "a compiler crashed"),
        ("nvcc error   : 'cicc' died due to signal 11", "nvcc crashed"),
        ("nvcc error   : 'cudafe++' died with status 0xC0000005", "x64 Native Tools"),
        ("$ python train.py\nKilled", UNKNOWN + "Killed"),
        (f"FAILED: k.o\n{NVCC}\nKilled", "MAX_JOBS=1"),
        ("cc1plus: out of memory allocating 65536 bytes", "MAX_JOBS=1"),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate", "the GPU ran out"),
        ("RuntimeError: the loader ran out of memory", UNKNOWN),
        # Libraries
        (lacks("libc10.so"), "fix: import torch first"),
        (lacks("libtorch_cuda.so"), "install a CUDA build of torch"),
        (lacks("libtorch_cuda_cu.so"), "built for another torch"),
        (lacks("libtorchaudio.so"), "the module needs libtorchaudio.so"),
        (lacks("libcudart.so.11.0"), "nvidia-cuda-runtime-cu11,"),
        (lacks("libcudart.so.13"), '"cuda-toolkit[cudart]==13.*"'),
        (lacks("libcufft.so.11"), "cuFFT, in exactly that major version"),
        (lacks("libcudnn_ops.so.9"), "cuDNN"),
        (lacks("libcuda.so.1"), "comes with NVIDIA's driver"),
        ("ImportError: /lib/libc.so.6: version `GLIBC_2.38' not found", "on a newer system"),
        # Symbols
        (undefined("_ZNSt15__exception_ptr13exception_ptr9_M_addrefEv"), "a newer libstdc++"),
        (undefined("_ZSt28__throw_bad_array_new_lengthv"), "a newer libstdc++"),
        (undefined("__cxa_call_terminate"), "a newer libstdc++"),
        (undefined("_ZNSt8ios_base4InitD1Ev"), "names a C compiler"),
        (undefined("_ZTVN10__cxxabiv117__class_type_infoE"), "names a C compiler"),
        (undefined("_ZTIN3c1010TensorImplE"), "build for this torch"),
        (undefined("_ZNK2at10TensorBase8data_ptrIfEEPT_v"), "build for this torch"),
        (undefined("_Z4blurN2at6TensorES0_"), "list its source"),
        (undefined("ncclCommRegister", "libtorch_cuda.so"), "another release of NCCL"),
        (undefined("iJIT_NotifyEvent", "libtorch_cpu.so"), "mkl<2024.1"),
        (undefined("__nvJitLinkAddData_12_1", "libcusparse.so.12"), "release of nvJitLink"),
        (undefined("cudaGraphDebugDotPrint, version libcudart.so.11.0"), "another release of"),
        (undefined("cublasCreate_v2"), 'add "cublas" to libraries'),
        ("ImportError: dlopen(_C.so): Symbol not found: __ZN3c104cuda9SetDeviceEi", "this torch"),
        ("ld.lld: error: undefined symbol: scale(float*)", "scale(float*) is undefined: no source"),
        # Python packages
        (f'File "train.py", line 1\n{NO_TORCH}', UNKNOWN + NO_TORCH),
        (f'File "setup.py", line 1\n{NO_TORCH}', "pip install torch first"),
        (f'File "C:\\Temp\\pip-build-env-0\\a.py"\n1\n2\n3\n4\n5\n6\n{NO_TORCH}', "isolated"),
        (
            "RuntimeError:\nThe detected CUDA version (12.4) mismatches the version that was used "
            "to compile\nPyTorch (11.8). Please",
            "nvcc is from CUDA 12.4, but torch was built for CUDA 11.8",
        ),
        (
            "Exception: Installed CUDA version 12.2 does not match the version torch was compiled "
            "with 11.7, unable to compile",
            "a toolkit of CUDA 11.7",
        ),
        ("RuntimeError: --cuda_ext was requested, but nvcc was not found", "set CUDA_HOME"),
        ("run([home + \"/bin/nvcc\"])\nTypeError: for +: 'NoneType' and 'str'", "set CUDA_HOME"),
        ("AttributeError: '_OpNamespace' 'demo' object has no attribute 'f'", "operator of demo"),
        ("/bin/sh: 1: :/usr/local/cuda/bin/nvcc: not found", "set CUDA_HOME"),
        (
            "a.py:1: UserWarning:\nGPU with CUDA capability sm_120 is not compatible with the "
            "current PyTorch installation.\nRuntimeError: CUDA error: no kernel image is available",
            "the installed torch holds no code",
        ),
        # Other compilers and platforms
        ("b.cpp(3): error C2065: 'FLT_MAX': undeclared identifier", "<cfloat>"),
        ("b.cpp:3:1: error: 'uint32_t' does not name a type", "<cstdint>"),
        ("b.cpp:3:1: error: use of undeclared identifier 'INT_MAX'", "<climits>"),
        ("b.cpp(8): fatal error C1083: Cannot open include file: 'cublas_v2.h': No such", "cuBLAS"),
        ('k.cu(3): error: identifier "M_PI" is undefined', UNKNOWN),
        ("k.cu:3:1: error: no member named 'Max' in namespace 'cub'", "cuda::maximum<>"),
        ('k.cu(3): error: namespace "thrust" has no member "sort"', "include its own header"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_120'", "CUDA 12.8 or newer"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_70'", "use CUDA 12,"),
        ("nvcc fatal   : Value 'c++17' is not defined for option 'std'", "CUDA 11 or newer"),
        # Errors that were survived, or that follow from an earlier one
        (f"{CAUGHT}\nKeyError: 'a'", f"{UNKNOWN}KeyError: 'a'"),
        (CAUGHT, "needs libjpeg.so.9"),
        (f"{PROBE}\nKeyError: 'a'", f"{UNKNOWN}KeyError: 'a'"),
        (f"{PROBE}\n{TYPO}", UNKNOWN + TYPO),
        (f"{PROBE}\nCalledProcessError: Command '['/usr/bin/gcc', 'a.c']' returned", "libaio.so"),
        (f"{TYPO}\n{lacks('libdemo.so')}", UNKNOWN + TYPO),
        # The first error, and not the tools that pass it on
        (f"error: subprocess-exited-with-error\nFAILED: k.o\n{NVCC}\n{TYPO}", UNKNOWN + TYPO),
        ("CMake Error at a.txt:2 (message):\n  No demo.", "a.txt:2 (message): No demo."),
        (f"{'a/' * 500}{TYPO}", TYPO),
        ("ERROR: Failed building wheel for demo", "the log does not show why"),
        ("in c10::Error\n" * 5000 + lacks("libc10.so"), "import torch first"),
        (FIGURES + lacks("libc10.so"), "import torch first"),
    ],
    ids=lambda text: text[-50:],
)
def test_what_a_log_is_said_to_show(log, words):
    (gap,) = gaps_of(log)
    assert gap.failed and words in f"{gap.reason}\n  fix: {gap.fix}"
    assert bool(gap.fix) != (UNKNOWN in gap.reason)


@pytest.mark.parametrize(
    "log",
    [
        f"ImportError: caught\n{FIGURES}",
        f"{FIGURES}a.py:1: UserWarning: Error checking compiler version: OSError: none",
        f"{FIGURES}b.cpp:3:1: warning: c10::Error::what() is deprecated",
        f"{FIGURES}    except ImportError:",
    ],
    ids=lambda text: text[-30:],
)
def test_a_build_that_went_on_did_not_fail(log):
    assert gaps_of(log) == []


@pytest.mark.parametrize(
    "known, words",
    [
        (Circumstances(139, "13.0.88"), "nvcc 13.0.88 crashed"),
        (Circumstances(139), "the host compiler crashed"),
        (Circumstances(137), "a compile was killed"),
    ],
)
def test_a_build_knows_which_compiler_a_signal_ended(known, words):
    assert words in diagnose("", known).cause


def test_cuda_13_is_not_blamed_under_an_older_toolkit():
    log = 'k.cu(9): error: namespace "cub" has no member "Sum"'
    assert "include its own header" in diagnose(log, Circumstances(2, "12.9.86")).fix


def test_doctor_does_not_ask_for_figures_where_it_finds_no_error(project, capsys, monkeypatch):
    monkeypatch.setattr(doctor, "toolchain_checks", lambda *_: [])
    project.write("a.log", "It stopped.\n")
    output = said(capsys, "doctor", "a.log", status=2)
    assert "finds no error in this log" in output and "Xptxas" not in output
