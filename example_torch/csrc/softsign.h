#pragma once

#include <c10/macros/Macros.h>

#include <cstdint>

template <class T>
C10_HOST_DEVICE T softsign(T x) {
  return x / (1 + (x < 0 ? -x : x));
}

template <class T>
C10_HOST_DEVICE T softsign_slope(T x) {
  const T below = 1 + (x < 0 ? -x : x);
  return 1 / (below * below);
}

// The kernels take plain pointers, so nvcc never has to read torch's tensor headers.
// With `grad`, they write the gradient in place of the value.
template <class T>
void launch_softsign(const T* x, const T* grad, T* out, int64_t n, void* stream);
