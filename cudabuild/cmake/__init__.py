"""The CMake package, and the Python steps that it runs."""
