"""GPU routines. softmax_ changes a GPU array; the others take NumPy arrays and return new ones."""

from cuda_demo._core import CudaError, build_info, cumsum, matmul, softmax, softmax_, sort

__all__ = ["CudaError", "build_info", "cumsum", "matmul", "softmax", "softmax_", "sort"]
