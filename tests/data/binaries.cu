// One of each thing that the figures of a binary depend on.
#include <cstdio>

#include "heavy.cuh"

__device__ float table[4];
__constant__ float weights[4];

__device__ __noinline__ void callee(float* p, int n) { heavy<40>(p, n); }
__device__ __noinline__ int recursive(int n) { return n < 2 ? n : recursive(n - 1) * recursive(n - 2) + 1; }

__global__ void __launch_bounds__(1024, 1) spills(float* p, int n) { heavy<72>(p, n); }
__global__ void calls(float* p, int n) { callee(p, n); p[0] /= p[1]; }
__global__ void recurses(int* p) { *p = recursive(*p); }
__global__ void shares(float* p) {
  __shared__ float s[100];
  s[threadIdx.x] = table[1] + weights[1];
  __syncthreads();
  printf("%f", s[3]);
}
__global__ void indexes(float* p, int n) {
  float a[64];
  for (int i = 0; i < n; ++i) a[i & 63] = p[i];
  p[0] = a[n & 63];
}

extern "C" void launch() {
  spills<<<1, 1>>>(0, 0), calls<<<1, 1>>>(0, 0), recurses<<<1, 1>>>(0), shares<<<1, 1>>>(0), indexes<<<1, 1>>>(0, 0);
}
