// Whether two arrays share memory. Views that only interleave, as two columns do, share none.
#pragma once

#include "arguments.h"

namespace {

// Finds steps along each axis that add up to a distance in bytes.
class Steps {
 public:
  void add_axes(const cudabuild::dlpack::Tensor& array, bool forwards, bool backwards) {
    long long dense = 1;
    for (int axis = array.rank - 1; axis >= 0; dense *= array.shape[axis--]) {
      const long long last = array.shape[axis] - 1;
      add((array.strides ? array.strides[axis] : dense) * (array.type.bits / 8), backwards ? -last : 0, forwards ? last : 0);
    }
  }

  void add(long long stride, long long low, long long high) {
    if (low == high) return;
    if (count_ == kRoom) return void(budget_ = 0);
    int at = count_++;
    const Axis axis = stride < 0 ? Axis{-stride, -high, -low} : Axis{stride, low, high};
    for (; at && axes_[at - 1].stride < axis.stride; --at) axes_[at] = axes_[at - 1];
    axes_[at] = axis;
  }

  // Two views of one array have the same strides, and their steps along them add up.
  void merge_equal_strides() {
    int kept = 0;
    for (int i = 0; i < count_; ++i) {
      if (kept && axes_[kept - 1].stride == axes_[i].stride) axes_[kept - 1].low += axes_[i].low, axes_[kept - 1].high += axes_[i].high;
      else axes_[kept++] = axes_[i];
    }
    count_ = kept;
  }

  // In doubt, true. With `must_move`, standing still is no answer.
  bool reach(long long distance, bool must_move, int first = 0) {
    if (--budget_ < 0) return true;
    if (first == count_) return !distance && !must_move;
    const Axis& axis = axes_[first];
    if (!axis.stride) return !distance;
    long long least = 0, most = 0;
    for (int i = first + 1; i < count_; ++i) least += axes_[i].stride * axes_[i].low, most += axes_[i].stride * axes_[i].high;
    const long long from = (distance - most) / axis.stride, to = (distance - least) / axis.stride;
    for (long long n = from > axis.low ? from : axis.low; n <= to && n <= axis.high; ++n) {
      if (reach(distance - n * axis.stride, must_move && !n, first + 1)) return true;
    }
    return false;
  }

 private:
  struct Axis {
    long long stride, low, high;
  };
  static constexpr int kRoom = 2 * kMostAxes + 1;
  Axis axes_[kRoom];
  int count_ = 0, budget_ = 1 << 20;
};

bool overlaps_itself(const Borrowed& array) {
  if (!array.has_gaps()) return false;
  Steps steps;
  steps.add_axes(array.tensor(), true, true);
  return steps.reach(0, true);
}

bool overlap(const Borrowed& one, const Borrowed& other) {
  Steps steps;
  steps.add_axes(one.tensor(), true, false);
  steps.add_axes(other.tensor(), false, true);
  steps.add(1, 1 - other.tensor().type.bits / 8, one.tensor().type.bits / 8 - 1);
  steps.merge_equal_strides();
  return steps.reach(other.first() - one.first(), false);
}

// Each element of one lies where the other's element of the same place does.
bool are_the_same(const Borrowed& one, const Borrowed& other) {
  const auto &a = one.tensor(), &b = other.tensor();
  if (one.first() != other.first() || a.type.bits != b.type.bits) return false;
  if (!one.has_gaps() && !other.has_gaps()) return one.span().bytes == other.span().bytes;
  bool is_same = a.rank == b.rank && a.strides && b.strides;
  for (int axis = 0; is_same && axis < a.rank; ++axis) is_same = a.shape[axis] == b.shape[axis] && (a.shape[axis] == 1 || a.strides[axis] == b.strides[axis]);
  return is_same;
}

// For an operator. What it writes must be new if it `returns` that, and may else be an argument again.
bool require_apart(const Function& function, const Argument* arguments, bool returns) {
  Borrowed::Span spans[kMostParameters];
  for (int i = 0; i < function.count; ++i) spans[i] = arguments[i].array.is_taken() ? arguments[i].array.span() : Borrowed::Span{};
  for (int i = 0; i < function.count; ++i) {
    if (!function.parameters[i].array.writable || !spans[i].bytes) continue;
    const Borrowed& written = arguments[i].array;
    const char* fix = returns ? "have outputs allocate each result anew, as with torch.empty_like" : "pass a clone() of one of them";
    if (overlaps_itself(written)) {
      return PyErr_Format(PyExc_RuntimeError, "%s is written, and several of its elements share memory\n  fix: %s", written.label(),
                          returns ? fix : "pass a contiguous() copy of it");
    }
    for (int j = 0; j < function.count; ++j) {
      const long long distance = static_cast<char*>(spans[j].start) - static_cast<char*>(spans[i].start);
      if (j == i || !spans[j].bytes || distance >= spans[i].bytes || -distance >= spans[j].bytes) continue;
      const Borrowed& other = arguments[j].array;
      if ((returns || !are_the_same(written, other)) && overlap(written, other)) {
        return PyErr_Format(PyExc_RuntimeError, "%s is written, and shares memory with %s\n  fix: %s", written.label(), other.label(), fix);
      }
    }
  }
  return true;
}

}  // namespace
