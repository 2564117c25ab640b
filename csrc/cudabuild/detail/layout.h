// From the indices of an array to the offset of an element.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define CUDABUILD_ANYWHERE __host__ __device__
#else
#define CUDABUILD_ANYWHERE
#endif

#ifdef __CUDA_ARCH__
#define CUDABUILD_UNROLL _Pragma("unroll")
#else
#define CUDABUILD_UNROLL
#endif

namespace cudabuild::detail {

constexpr int kAnyRank = -1, kMostAxes = 16;

// The lengths and strides of a known number of axes.
template <int Rank, bool Strided>
class layout {
 public:
  static_assert(Rank >= 0, "the rank cannot be negative");

  layout() = default;
  CUDABUILD_ANYWHERE layout(int, const int64_t* shape, const int64_t* strides) {
    int64_t step = 1;
    for (int axis = Rank - 1; axis >= 0; --axis) {
      shape_[axis] = shape[axis];
      if constexpr (Strided) strides_[axis] = strides ? strides[axis] : step;
      step *= shape[axis];
    }
  }

  CUDABUILD_ANYWHERE int ndim() const { return Rank; }
  CUDABUILD_ANYWHERE int64_t size() const { return elements_from(0); }
  CUDABUILD_ANYWHERE int64_t shape(int axis) const { return shape_[axis < 0 ? axis + Rank : axis]; }
  CUDABUILD_ANYWHERE int64_t stride(int axis) const {
    axis = axis < 0 ? axis + Rank : axis;
    return Strided ? strides_[Strided ? axis : 0] : elements_from(axis + 1);
  }

  template <int Count>
  CUDABUILD_ANYWHERE int64_t offset(const int64_t* at) const {
    static_assert(Count == Rank, "give one index for each axis");
    int64_t offset = 0;
    for (int axis = 0; axis < Rank; ++axis) {
      offset = Strided ? offset + at[axis] * stride(axis) : offset * shape_[axis] + at[axis];
    }
    return offset;
  }

  CUDABUILD_ANYWHERE int64_t offset_of_place(int64_t place) const {
    if constexpr (Strided && Rank > 0) {
      int64_t offset = 0;
      for (int axis = Rank - 1; axis > 0; place /= shape_[axis--]) offset += place % shape_[axis] * strides_[axis];
      return offset + place * strides_[0];
    } else {
      return place;
    }
  }

 private:
  CUDABUILD_ANYWHERE int64_t elements_from(int first) const {
    int64_t count = 1;
    for (int axis = first; axis < Rank; ++axis) count *= shape_[axis];
    return count;
  }

  int64_t shape_[Rank ? Rank : 1] = {};
  int64_t strides_[Strided && Rank ? Rank : 1] = {};
};

// The last axis comes first here, and the slots beyond the rank hold axes of length 1. No slot is
// chosen by a variable index, since that would copy a kernel's parameter to local memory.
template <bool Strided>
class layout<kAnyRank, Strided> {
 public:
  layout() = default;
  CUDABUILD_ANYWHERE layout(int rank, const int64_t* shape, const int64_t* strides) : size_(1), rank_(rank) {
    CUDABUILD_UNROLL
    for (int slot = 0; slot < kMostAxes; ++slot) {
      const int axis = rank - 1 - slot;
      shape_[slot] = axis < 0 ? 1 : shape[axis];
      if constexpr (Strided) strides_[slot] = axis >= 0 && strides ? strides[axis] : size_;
      size_ *= shape_[slot];
    }
  }

  CUDABUILD_ANYWHERE int ndim() const { return rank_; }
  CUDABUILD_ANYWHERE int64_t size() const { return size_; }
  CUDABUILD_ANYWHERE int64_t shape(int axis) const { return pick(shape_, slot_of(axis)); }
  CUDABUILD_ANYWHERE int64_t stride(int axis) const {
    if constexpr (Strided) {
      return pick(strides_, slot_of(axis));
    } else {
      int64_t step = 1;
      CUDABUILD_UNROLL
      for (int slot = 0; slot < kMostAxes; ++slot) step *= slot < slot_of(axis) ? shape_[slot] : 1;
      return step;
    }
  }

  // The first index runs over all the axes that the others leave.
  template <int Count>
  CUDABUILD_ANYWHERE int64_t offset(const int64_t* at) const {
    static_assert(Count <= kMostAxes, "there are too many indices");
    int64_t offset = Strided && Count ? through_axes<Count ? Count - 1 : 0>(at[0]) : at[0];
    CUDABUILD_UNROLL
    for (int i = 1; i < Count; ++i) {
      const int slot = Count - 1 - i;
      offset = Strided ? offset + at[i] * strides_[Strided ? slot : 0] : offset * shape_[slot] + at[i];
    }
    return offset;
  }

  CUDABUILD_ANYWHERE int64_t offset_of_place(int64_t place) const { return offset<1>(&place); }

 private:
  CUDABUILD_ANYWHERE int slot_of(int axis) const { return (axis < 0 ? -1 : rank_ - 1) - axis; }

  CUDABUILD_ANYWHERE static int64_t pick(const int64_t (&values)[kMostAxes], int wanted) {
    int64_t value = 1;
    CUDABUILD_UNROLL
    for (int slot = 0; slot < kMostAxes; ++slot) value = slot == wanted ? values[slot] : value;
    return value;
  }

  template <int Slot>
  CUDABUILD_ANYWHERE int64_t through_axes(int64_t place) const {
    const int64_t step = strides_[Strided ? Slot : 0];
    if constexpr (Slot + 1 < kMostAxes) {
      if (Slot + 1 < rank_) return place % shape_[Slot] * step + through_axes<Slot + 1>(place / shape_[Slot]);
    }
    return place * step;
  }

  int64_t size_ = 0;
  int64_t shape_[kMostAxes] = {};
  int64_t strides_[Strided ? kMostAxes : 1] = {};
  int rank_ = 1;
};

}  // namespace cudabuild::detail
