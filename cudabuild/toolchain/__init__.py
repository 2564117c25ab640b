"""Find and identify nvcc, the host compiler, the driver and the GPU architectures."""
