// cudabuild::expose(m) gives a pybind11 module:
//   CudaError     a RuntimeError that failed checks raise
//   build_info    {"toolkit": "13.0.88", "archs": ["80", "90+PTX"], "profile": "release"}
#pragma once

#include <pybind11/pybind11.h>

#include "build_info.h"
#include "error.h"

#pragma GCC visibility push(hidden)
namespace cudabuild {

inline void expose(pybind11::module_& module) {
  pybind11::register_local_exception<CudaError>(module, "CudaError", PyExc_RuntimeError);
  pybind11::dict info;
  info["toolkit"] = build_info().toolkit;
  info["archs"] = pybind11::str(build_info().archs).attr("split")();
  info["profile"] = build_info().profile;
  module.attr("build_info") = info;
}

}  // namespace cudabuild
#pragma GCC visibility pop
