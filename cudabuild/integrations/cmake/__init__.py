"""The steps that the CMake package runs."""
