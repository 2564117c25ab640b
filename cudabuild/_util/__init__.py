"""Files, paths, processes and errors: nothing here knows of CUDA."""
