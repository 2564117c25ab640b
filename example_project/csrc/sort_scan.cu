#include <cudabuild/device.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "device_array.h"
#include "ops.h"

namespace demo {

// CUB's kernels have no names that we can rely on, so this one speaks for the file.
__global__ void image_check() {}

// A CUB algorithm is called twice: first to size its scratch space, then to run.
template <class Algorithm>
void run_cub(const float* input, float* output, int count, Algorithm algorithm) {
  cudabuild::require_device(image_check);
  if (count == 0) return;
  DeviceArray<float> from(input, count), to(count);
  size_t bytes = 0;
  CUDABUILD_CUDA_CHECK(algorithm(nullptr, bytes, from.data(), to.data()));
  DeviceArray<char> scratch(bytes);
  CUDABUILD_CUDA_CHECK(algorithm(scratch.data(), bytes, from.data(), to.data()));
  to.copy_to(output);
}

void sort(const float* input, float* output, int count) {
  run_cub(input, output, count, [=](void* scratch, size_t& bytes, const float* from, float* to) {
    return cub::DeviceRadixSort::SortKeys(scratch, bytes, from, to, count);
  });
}

void cumsum(const float* input, float* output, int count) {
  run_cub(input, output, count, [=](void* scratch, size_t& bytes, const float* from, float* to) {
    return cub::DeviceScan::InclusiveSum(scratch, bytes, from, to, count);
  });
}

}  // namespace demo
