// The exception that the checks throw. pybind11 raises it in Python as a RuntimeError.
#pragma once

#include <stdexcept>
#include <string>

namespace cudabuild {

class CudaError : public std::runtime_error {
 public:
  CudaError(int code, const std::string& message) : std::runtime_error(message), code_(code) {}
  int code() const noexcept { return code_; }  // a cudaError_t

 private:
  int code_;
};

}  // namespace cudabuild
