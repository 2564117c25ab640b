"""Kernels that Python compiles while a program runs: Triton, torch.compile and CuPy."""
