#include <cudabuild/device.h>

#include "device_array.h"
#include "ops.h"
#include "tile.cuh"

// The switch. Four resident blocks leave 64 registers a thread, too few for 64 sums and more.
#ifdef DEMO_SPILL
#define MATMUL_BOUNDS __launch_bounds__(256, 4)
#else
#define MATMUL_BOUNDS __launch_bounds__(256, 2)
#endif

namespace demo {

__global__ void MATMUL_BOUNDS matmul_kernel(const float* __restrict__ a, const float* __restrict__ b,
                                            float* __restrict__ product, int rows, int inner,
                                            int columns) {
  __shared__ Slice a_slice, b_slice;
  const int tiles_across = (columns - 1) / kTile + 1;
  const size_t top = blockIdx.x / tiles_across * kTile, left = blockIdx.x % tiles_across * kTile;
  const int y = threadIdx.x / kSide, x = threadIdx.x % kSide;
  Patch sums = {};
  for (size_t start = 0; start < inner; start += kDepth) {
    for (int n = threadIdx.x; n < kDepth * kTile; n += kSide * kSide) {
      const size_t row = top + n / kDepth, a_k = start + n % kDepth;
      const size_t column = left + n % kTile, b_k = start + n / kTile;
      a_slice[n % kDepth][n / kDepth] = row < rows && a_k < inner ? a[row * inner + a_k] : 0.0f;
      b_slice[n / kTile][n % kTile] = column < columns && b_k < inner ? b[b_k * columns + column] : 0.0f;
    }
    __syncthreads();
    accumulate(sums, a_slice, b_slice, y, x);
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
#pragma unroll
    for (int j = 0; j < kPatch; ++j) {
      const size_t row = top + y + i * kSide, column = left + x + j * kSide;
      if (row < rows && column < columns) product[row * columns + column] = sums[i][j];
    }
  }
}

void matmul(const float* a, const float* b, float* product, int rows, int inner, int columns) {
  cudabuild::require_device(matmul_kernel);
  if (rows == 0 || columns == 0) return;
  DeviceArray<float> left(a, size_t(rows) * inner), right(b, size_t(inner) * columns);
  DeviceArray<float> result(size_t(rows) * columns);
  const int tiles = ((rows - 1) / kTile + 1) * ((columns - 1) / kTile + 1);
  matmul_kernel<<<tiles, kSide * kSide>>>(left.data(), right.data(), result.data(), rows, inner, columns);
  CUDABUILD_CHECK_LAUNCH();
  result.copy_to(product);
}

}  // namespace demo
