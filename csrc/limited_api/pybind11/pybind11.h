// Found in place of pybind11's own header when a module asks for Python's limited API.
#error "pybind11 cannot build an abi3 module. Drop py_limited_api, or use nanobind or TORCH_LIBRARY."
