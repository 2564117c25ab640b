#include <cudabuild/array.h>

// Each thread computes ROWS elements of a TILE by TILE block of c.
__global__ void __launch_bounds__(TILE * TILE / ROWS > 1024 ? 1024 : TILE * TILE / ROWS, BLOCKS)
    product(const float* a, const float* b, float* c, int n) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  const int x = threadIdx.x, y = threadIdx.y * ROWS, column = blockIdx.x * TILE + x, row = blockIdx.y * TILE + y;
  float sums[ROWS] = {};
  for (int step = 0; step + TILE <= n; step += TILE) {
    for (int r = 0; r < ROWS; ++r) left[y + r][x] = a[(row + r) * n + step + x], right[y + r][x] = b[(step + y + r) * n + column];
    __syncthreads();
#pragma unroll 8
    for (int k = 0; k < TILE; ++k) {
      for (int r = 0; r < ROWS; ++r) sums[r] += left[y + r][k] * right[k][x];
    }
    __syncthreads();
  }
  for (int r = 0; r < ROWS; ++r) c[(row + r) * n + column] = sums[r];
}

void matmul(cudabuild::array<const float, 2> a, cudabuild::array<const float, 2> b, cudabuild::array<float, 2> c) {
  const int n = a.shape(0);
  product<<<dim3(n / TILE, n / TILE), dim3(TILE, TILE / ROWS), 0, cudabuild::stream()>>>(a.data(), b.data(), c.data(), n);
}
