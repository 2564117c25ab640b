"""GPU routines for NumPy arrays. Inputs are converted to float32; results are new arrays."""

from cuda_demo._core import CudaError, build_info, cumsum, matmul, softmax, sort

__all__ = ["CudaError", "build_info", "cumsum", "matmul", "softmax", "sort"]
