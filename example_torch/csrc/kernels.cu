#include "softsign.h"

template <class T>
__global__ void softsign_kernel(const T* x, const T* grad, T* out, int64_t n) {
  const int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
  if (i < n) out[i] = grad ? grad[i] * softsign_slope(x[i]) : softsign(x[i]);
}

template <class T>
void launch_softsign(const T* x, const T* grad, T* out, int64_t n, void* stream) {
  if (n) softsign_kernel<<<(n + 255) / 256, 256, 0, cudaStream_t(stream)>>>(x, grad, out, n);
}

template void launch_softsign(const float*, const float*, float*, int64_t, void*);
template void launch_softsign(const double*, const double*, double*, int64_t, void*);
