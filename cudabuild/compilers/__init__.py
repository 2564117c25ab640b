"""Run nvcc, the host compiler, the linker and NVRTC, through a cache where that is safe."""
