#include <cudabuild/python.h>
#include <pybind11/numpy.h>

#include <limits>
#include <string>

#include "ops.h"

namespace py = pybind11;
using Array = py::array_t<float, py::array::c_style | py::array::forcecast>;

namespace {

int extent(const Array& array, int dimensions, int axis) {
  if (array.ndim() != dimensions) {
    throw py::value_error("expected a " + std::to_string(dimensions) + "-D array, not " +
                          std::to_string(array.ndim()) + "-D");
  }
  if (array.shape(axis) > std::numeric_limits<int>::max()) {
    throw py::value_error("an axis can hold at most 2**31 - 1 elements");
  }
  return static_cast<int>(array.shape(axis));
}

// Other Python threads run while the GPU works.
template <class Work>
Array filled(Array result, Work work) {
  float* data = result.mutable_data();
  {
    py::gil_scoped_release unlocked;
    work(data);
  }
  return result;
}

Array matmul(const Array& a, const Array& b) {
  const int rows = extent(a, 2, 0), inner = extent(a, 2, 1), columns = extent(b, 2, 1);
  if (extent(b, 2, 0) != inner) throw py::value_error("a's columns must equal b's rows");
  return filled(Array({rows, columns}),
                [&](float* out) { demo::matmul(a.data(), b.data(), out, rows, inner, columns); });
}

Array softmax(const Array& x) {
  const int rows = extent(x, 2, 0), columns = extent(x, 2, 1);
  return filled(Array({rows, columns}), [&](float* out) { demo::softmax(x.data(), out, rows, columns); });
}

template <void (*Operation)(const float*, float*, int)>
Array on_vector(const Array& x) {
  const int count = extent(x, 1, 0);
  return filled(Array(count), [&](float* out) { Operation(x.data(), out, count); });
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  cudabuild::expose(module);
  module.def("matmul", matmul, py::arg("a"), py::arg("b"), "The product of two matrices.");
  module.def("softmax", softmax, py::arg("x"), "The softmax of each row of a matrix.");
  module.def("softmax_", demo::softmax_on_gpu, py::arg("x"), "The same in place, on a GPU array.");
  module.def("sort", on_vector<demo::sort>, py::arg("x"), "A vector in ascending order.");
  module.def("cumsum", on_vector<demo::cumsum>, py::arg("x"), "The running sums of a vector.");
}
