"""Run nvcc's own plan program by program, and skip those whose inputs are unchanged."""
