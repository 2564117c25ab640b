// Turn CUDA errors into exceptions that name the error, the file and the line.
//
//   CUDABUILD_CUDA_CHECK(cudaMalloc(&data, bytes));
//   kernel<<<grid, block>>>(data);
//   CUDABUILD_CHECK_LAUNCH();
#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "error.h"

#define CUDABUILD_CUDA_CHECK(...) \
  ::cudabuild::detail::check((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

// Catches a launch that could not start. A fault inside the kernel surfaces at the next
// checked call that waits for it.
#define CUDABUILD_CHECK_LAUNCH() \
  ::cudabuild::detail::check(cudaGetLastError(), "the kernel launch", __FILE__, __LINE__)

namespace cudabuild::detail {

inline std::string describe(cudaError_t code) {
  return std::string(cudaGetErrorName(code)) + " (" + cudaGetErrorString(code) + ")";
}

inline void check(cudaError_t code, const char* call, const char* file, int line) {
  if (code == cudaSuccess) return;
  cudaGetLastError();  // or the next launch check would report this error again
  throw CudaError(code, describe(code) + " from " + call + " at " + file + ":" + std::to_string(line));
}

}  // namespace cudabuild::detail
