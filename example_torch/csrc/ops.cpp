#include <ATen/Dispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <Python.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include "softsign.h"

static at::Tensor apply(const at::Tensor& input, const at::Tensor& grad) {
  const at::Tensor x = input.contiguous();
  at::Tensor out = at::empty_like(x);
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "softsign", [&] {
    const scalar_t* in = x.const_data_ptr<scalar_t>();
    const scalar_t* by = grad.defined() ? grad.const_data_ptr<scalar_t>() : nullptr;
    scalar_t* result = out.mutable_data_ptr<scalar_t>();
    if (x.is_cuda()) {
      const c10::cuda::CUDAGuard guard(x.device());
      launch_softsign(in, by, result, x.numel(), c10::cuda::getCurrentCUDAStream().stream());
      C10_CUDA_KERNEL_LAUNCH_CHECK();
      return;
    }
    for (int64_t i = 0; i < x.numel(); ++i) {
      result[i] = by ? by[i] * softsign_slope(in[i]) : softsign(in[i]);
    }
  });
  return out;
}

static at::Tensor forward(const at::Tensor& x) { return apply(x, {}); }

static at::Tensor backward(const at::Tensor& x, const at::Tensor& grad) {
  TORCH_CHECK(grad.sizes() == x.sizes() && grad.device() == x.device(), "grad must be like x");
  return apply(x, grad.contiguous());
}

TORCH_LIBRARY(softsign, m) {
  m.def("forward(Tensor x) -> Tensor");
  m.def("backward(Tensor x, Tensor grad) -> Tensor");
  for (const auto key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
    m.impl("forward", torch::dispatch(key, &forward));
    m.impl("backward", torch::dispatch(key, &backward));
  }
}

// Importing this empty module registers the operators.
PyMODINIT_FUNC PyInit__ops() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_ops"};
  return PyModule_Create(&definition);
}
