// Host functions for tests/arrays/test_functions.py.
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cudabuild/array.h>
#include <unistd.h>

#include <array>
#include <complex>
#include <optional>
#include <sstream>
#include <vector>

using cudabuild::host_array;
using Any = cudabuild::strided_host_array<const double>;

template <class T>
void scale(host_array<const T> x, host_array<T> y, T by = T(2)) {
  for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i] * by;
}

template <class T>
void split(host_array<T> low, host_array<const T> in, host_array<T> high, double by = 0.25,
           std::optional<host_array<const T>> bias = {}) {
  for (int64_t i = 0; i < in.size(); ++i) low[i] = in[i] * by + (bias ? (*bias)[i] : 0), high[i] = in[i] * in[i];
}

void add(cudabuild::strided_host_array<const double> x, cudabuild::strided_host_array<double> y) {
  for (int64_t i = 0; i < y.size(); ++i) y[i] += x[i];
}
void bump(host_array<double> a, host_array<double> b) {
  for (int64_t i = 0; i < a.size(); ++i) a[i] += 1, b[i] += 10;
}
void seeded(host_array<double> x, uint64_t seed = 18446744073709551615u) { x[0] = seed >> 32; }
void sized(host_array<double> x, size_t n, long a = -1u, size_t b = -1, double c = 0.1f) { x[0] = n, x[1] = a, x[2] = b, x[3] = c; }
void mixed(cudabuild::strided_host_array<double> a, host_array<double> b) {
  for (int64_t i = 0; i < a.size(); ++i) a[i] += 1, b[i] += 10;
}

template <class T>
float first_byte(host_array<const T> x) { return float(x[0]); }

double at(Any x, int row, int column) { return x(row, column); }
int64_t rows(Any x) { return x.size() / x.shape(-1); }
std::string lengths(Any x, int axis) {
  return std::to_string(x.ndim()) + " " + std::to_string(x.shape(axis)) + " " + std::to_string(x.stride(axis));
}

void gather(host_array<const double, 1> x, host_array<double, 1> out, const std::vector<int64_t>& picks, std::array<int, 2> shifts) {
  for (size_t i = 0; i < picks.size(); ++i) out[i] = x[picks[i] + shifts[i % 2]];
}

namespace ops {
namespace {
constexpr int kShift = 16;

// Says "??/" and \ as text,
// in two lines: é.
std::string mix(int in, float weight = 0.5f, int shift = kShift >> 2, const std::string& word = "a b",
                std::optional<int> extra = std::nullopt) {
  std::ostringstream text;
  text << in << " " << weight << " " << shift << " " << word << " " << (extra ? std::to_string(*extra) : "none");
  return text.str();
}
}  // namespace
}  // namespace ops

// Gives up after ten seconds.
void nap(host_array<int, 1> flag) {
  volatile int* value = flag.data();
  *value = 1;
  for (int i = 0; i < 10000 && *value == 1; ++i) usleep(1000);
  *value = 3;
}

template <int N>
int tile() { return N; }

#define MAKE(name) int made_by_##name(int x) { return x + 1; }
MAKE(macro)
