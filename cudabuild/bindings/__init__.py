"""Generate Python bindings and type stubs for plain C++ functions."""
