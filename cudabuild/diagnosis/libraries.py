"""NVIDIA's libraries: their headers, their symbols, and the packages that hold them."""

import re
from typing import NamedTuple


class Library(NamedTuple):
    title: str
    link_name: str  # none for one of headers alone
    headers: str  # a pattern
    symbols: str  # a pattern for how they start
    wheel: str  # an extra of cuda-toolkit, or with a dash, a package of its own
    conda: str

    def how_to_install(self, release: str | None) -> str:
        conda = f"conda-forge's {self.conda}"
        if not self.wheel:
            return f"install {conda}, or that part of the toolkit"
        major = (release or "13").partition(".")[0]
        pin = f"=={release}.*" if release else ""
        wheel = (
            self.wheel.format(major) if "-" in self.wheel else f"cuda-toolkit[{self.wheel}]{pin}"
        )
        return f'add "{wheel}" to the build requirements (or pip install it), or install {conda}'


LIBRARIES = (
    Library("cuBLASLt", "cublasLt", r"cublasLt\.h", "cublasLt", "cublas", "libcublas-dev"),
    Library("cuBLAS", "cublas", r"cublas\w*\.h", "cublas", "cublas", "libcublas-dev"),
    Library("cuFFT", "cufft", r"cufft\w*\.h", "cufft", "cufft", "libcufft-dev"),
    Library("cuRAND", "curand", r"curand\w*\.h", "curand", "curand", "libcurand-dev"),
    Library("cuSOLVER", "cusolver", r"cusolver\w*\.h", "cusolver", "cusolver", "libcusolver-dev"),
    Library(
        "cuSPARSELt",
        "cusparseLt",
        r"cusparseLt\.h",
        "cusparseLt",
        "nvidia-cusparselt-cu{}",
        "cusparselt",
    ),
    Library("cuSPARSE", "cusparse", r"cusparse\w*\.h", "cusparse", "cusparse", "libcusparse-dev"),
    Library("NVRTC", "nvrtc", r"nvrtc\.h", "nvrtc", "nvrtc", "cuda-nvrtc-dev"),
    Library(
        "nvJitLink", "nvJitLink", r"nvJitLink\.h", "_*nvJitLink", "nvjitlink", "libnvjitlink-dev"
    ),
    Library("nvJPEG", "nvjpeg", r"nvjpeg\.h", "nvjpeg", "nvjpeg", "libnvjpeg-dev"),
    Library("cuFile", "cufile", r"cufile\.h", "cuFile", "cufile", "libcufile-dev"),
    Library("CUPTI", "cupti", r"cupti\w*\.h", "cupti", "cupti", "cuda-cupti-dev"),
    Library("NPP", "nppc", r"npp\w*\.h", "npp", "npp", "libnpp-dev"),
    Library("NVML", "nvidia-ml", r"nvml\.h", "nvml", "nvml", "cuda-nvml-dev"),
    Library("cuDNN", "cudnn", r"cudnn\w*\.h", "cudnn", "nvidia-cudnn-cu{}", "cudnn"),
    Library("NCCL", "nccl", r"nccl\.h", "nccl", "nvidia-nccl-cu{}", "nccl"),
    Library("NVTX", "", r"nvtx3/.*", "", "nvtx", "cuda-nvtx-dev"),
    Library(
        "the profiler API", "", r"cuda_?[pP]rofiler\w*\.h", "", "profiler", "cuda-profiler-api"
    ),
    Library("CCCL", "", r"(?:thrust|cub|cuda|nv)/.*", "", "cccl", "cuda-cccl"),
    Library("CUTLASS", "", r"(?:cutlass|cute)/.*", "", "nvidia-cutlass", "cutlass"),
    Library("the CUDA driver", "cuda", "", "cu[A-Z]", "", "cuda-driver-dev"),
    Library(
        "the CUDA runtime",
        "cudart",
        r"cuda(?:_\w+)?\.h|crt/.*",
        "_*cuda[A-Z]",
        "cudart,crt",
        "cuda-cudart-dev",
    ),
)


def with_header(header: str) -> Library | None:
    return next((each for each in LIBRARIES if re.fullmatch(each.headers, header)), None)


def with_symbol(symbol: str) -> Library | None:
    return next(
        (each for each in LIBRARIES if each.symbols and re.match(each.symbols, symbol)), None
    )


def with_name(name: str) -> Library | None:
    return next(
        (each for each in LIBRARIES if each.link_name == name.removesuffix("_static")), None
    )
