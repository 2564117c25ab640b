// What the four kinds of array share.
#pragma once

#include <cstdint>
#include <type_traits>

#include "bounds.h"
#include "dtypes.h"
#include "layout.h"

// So that two modules in one process never share a definition.
#define CUDABUILD_LOCAL __attribute__((visibility("hidden")))

namespace cudabuild::detail {

struct Wanted {
  dlpack::Type type;
  int rank;
  bool on_host, strided, writable;
};

template <class Value, int Rank, bool OnHost, bool Strided>
class CUDABUILD_ABI view : public Bounds {
 public:
  using value_type = Value;

  static constexpr Wanted wanted() {
    return {type_of<std::remove_const_t<Value>>(), Rank, OnHost, Strided, !std::is_const_v<Value>};
  }

  view() = default;

  // Without strides, the elements have no gaps.
  CUDABUILD_ANYWHERE view(Value* data, const int64_t* shape, const int64_t* strides = nullptr)
      : data_(data), layout_(Rank, shape, strides) {
    static_assert(Rank != kAnyRank, "give the rank before the shape");
  }
  CUDABUILD_ANYWHERE view(Value* data, int rank, const int64_t* shape, const int64_t* strides = nullptr)
      : data_(data), layout_(rank, shape, strides) {}

  // To a view that promises less: const, strided, or of any rank.
  template <class Other, int Known, bool Gaps,
            class = std::enable_if_t<(Strided || !Gaps) && (Rank == Known || Rank == kAnyRank) &&
                                     (std::is_same_v<const Other, Value> || std::is_same_v<Other, Value>)>>
  CUDABUILD_ANYWHERE view(const view<Other, Known, OnHost, Gaps>& other) : Bounds(other), data_(other.data()) {
    static_assert(Rank == Known || Known <= kMostAxes, "an array of any rank has at most 16 axes");
    if constexpr (Rank == Known && Gaps == Strided) {
      layout_ = other.layout_;
    } else {
      int64_t shape[Known > 0 ? Known : kMostAxes] = {}, strides[Known > 0 ? Known : kMostAxes] = {};
      for (int axis = 0; axis < other.ndim(); ++axis) shape[axis] = other.shape(axis), strides[axis] = other.stride(axis);
      layout_ = {other.ndim(), shape, strides};
    }
  }

  CUDABUILD_ANYWHERE Value* data() const { return data_; }
  CUDABUILD_ANYWHERE int ndim() const { return layout_.ndim(); }
  CUDABUILD_ANYWHERE int64_t size() const { return layout_.size(); }
  CUDABUILD_ANYWHERE bool empty() const { return size() == 0; }

  // A negative axis counts from the last.
  CUDABUILD_ANYWHERE int64_t shape(int axis) const { return check_axis(axis, ndim()), layout_.shape(axis); }
  // In elements.
  CUDABUILD_ANYWHERE int64_t stride(int axis) const { return check_axis(axis, ndim()), layout_.stride(axis); }

  template <class... Index>
  CUDABUILD_ANYWHERE Value& operator()(Index... index) const {
    const int64_t at[] = {static_cast<int64_t>(index)..., 0};
    check_indices(at, sizeof...(Index), layout_);
    return data_[layout_.template offset<sizeof...(Index)>(at)];
  }

  // The element at that place in row-major order, whatever the strides.
  CUDABUILD_ANYWHERE Value& operator[](int64_t place) const {
    check_indices(&place, 1, layout_);
    return data_[layout_.offset_of_place(place)];
  }

 private:
  template <class, int, bool, bool>
  friend class view;

  Value* data_ = nullptr;
  layout<Rank, Strided> layout_;
};

template <class Value, class = void>
constexpr bool is_view = false;
template <class Value>
constexpr bool is_view<Value, std::enable_if_t<std::is_same_v<decltype(Value::wanted()), Wanted>>> = true;

}  // namespace cudabuild::detail
