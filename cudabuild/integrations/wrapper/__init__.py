"""nvcc for builds that we don't own: `cudabuild nvcc` and `cudabuild run`."""
