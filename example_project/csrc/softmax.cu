#include <cudabuild/device.h>

#include <algorithm>
#include <climits>

#include "device_array.h"
#include "ops.h"

namespace demo {

constexpr int kThreads = 256;

template <class Combine>
__device__ float across_block(float value, Combine combine) {
  __shared__ float partial[kThreads];
  partial[threadIdx.x] = value;
  __syncthreads();
  for (int half = kThreads / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) partial[threadIdx.x] = combine(partial[threadIdx.x], partial[threadIdx.x + half]);
    __syncthreads();
  }
  return partial[0];
}

// One block a row. Subtracting the row's maximum keeps exp from overflowing.
__global__ void softmax_kernel(float* values, int columns) {
  float* row = values + size_t(blockIdx.x) * columns;
  float largest = -INFINITY, total = 0.0f;
  for (size_t i = threadIdx.x; i < columns; i += kThreads) largest = fmaxf(largest, row[i]);
  largest = across_block(largest, [](float a, float b) { return fmaxf(a, b); });
  for (size_t i = threadIdx.x; i < columns; i += kThreads) total += row[i] = expf(row[i] - largest);
  total = across_block(total, [](float a, float b) { return a + b; });
  for (size_t i = threadIdx.x; i < columns; i += kThreads) row[i] /= total;
}

void softmax(const float* input, float* output, int rows, int columns) {
  cudabuild::require_device(softmax_kernel);
  if (rows == 0 || columns == 0) return;
  DeviceArray<float> values(input, size_t(rows) * columns);
  softmax_kernel<<<rows, kThreads>>>(values.data(), columns);
  CUDABUILD_CHECK_LAUNCH();
  values.copy_to(output);
}

void softmax_on_gpu(cudabuild::array<float, 2> values) {
  if (values.empty()) return;
  if (std::max(values.shape(0), values.shape(1)) > INT_MAX) throw std::invalid_argument("an axis is too long");
  softmax_kernel<<<values.shape(0), kThreads, 0, cudabuild::stream()>>>(values.data(), values.shape(1));
  CUDABUILD_CHECK_LAUNCH();
}

}  // namespace demo
