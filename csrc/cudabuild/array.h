// Typed views of any DLPack array: PyTorch's, CuPy's, JAX's, and NumPy's on the host.
//
//   void scale(cudabuild::array<float, 1> x, float by) {
//     scale_kernel<<<blocks, 256, 0, cudabuild::stream()>>>(x, by);
//   }
//
// A view is a parameter of a function in `functions`, of a pybind11 function, or of a kernel.
// It owns nothing, and is valid for the call. With a const Value it also takes read-only arrays.
// With no Rank, it takes any.
#pragma once

#include "detail/borrow.h"
#include "detail/view.h"

namespace cudabuild {

// On the GPU, in row-major order with no gaps.
template <class Value, int Rank = detail::kAnyRank>
struct CUDABUILD_ABI array : detail::view<Value, Rank, false, false> {
  using detail::view<Value, Rank, false, false>::view;
};

// On the GPU, with any strides.
template <class Value, int Rank = detail::kAnyRank>
struct CUDABUILD_ABI strided_array : detail::view<Value, Rank, false, true> {
  using detail::view<Value, Rank, false, true>::view;
};

template <class Value, int Rank = detail::kAnyRank>
struct CUDABUILD_ABI host_array : detail::view<Value, Rank, true, false> {
  using detail::view<Value, Rank, true, false>::view;
};

template <class Value, int Rank = detail::kAnyRank>
struct CUDABUILD_ABI strided_host_array : detail::view<Value, Rank, true, true> {
  using detail::view<Value, Rank, true, true>::view;
};

// The caller's current stream, on the device of the call's arrays.
CUDABUILD_LOCAL inline cudaStream_t stream() {
  detail::Call* call = detail::this_thread().call;
  return call ? call->stream() : detail::ambient_stream();
}

}  // namespace cudabuild

#include "detail/pybind11_casters.h"
