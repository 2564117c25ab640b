// Every pointer is to host memory, in row-major order.
#pragma once

#include <cudabuild/array.h>

namespace demo {

void matmul(const float* a, const float* b, float* product, int rows, int inner, int columns);
void softmax(const float* input, float* output, int rows, int columns);
void softmax_on_gpu(cudabuild::array<float, 2> values);
void sort(const float* input, float* output, int count);
void cumsum(const float* input, float* output, int count);

}  // namespace demo
