// Lets pybind11 pass views. Only declarations of it are used, so it may be included later or never.
#pragma once

#include <cstddef>

#include "borrow.h"

namespace pybind11 __attribute__((visibility("hidden"))) {
class handle;
class error_already_set;
namespace detail {
template <size_t Rank, typename... Ts>
struct descr;
template <typename Value, typename SFINAE>
class type_caster;
}  // namespace detail
}  // namespace pybind11

template <class View>
class pybind11::detail::type_caster<View, std::enable_if_t<cudabuild::detail::is_view<View>>> {
  template <class Value>
  using once_complete = std::conditional_t<cudabuild::detail::is_view<View>, Value, void>;

 public:
  static constexpr once_complete<descr<5>> name{"array"};
  template <class>
  using cast_op_type = View&;

  type_caster() = default;
  type_caster(type_caster&& other) noexcept : value_(other.value_), borrowed_(other.borrowed_) { other.borrowed_ = nullptr; }
  ~type_caster() { delete borrowed_; }

  // Other overloads get their turn in the first pass. The last says what is wrong.
  bool load(once_complete<handle> source, bool is_last_pass) {
    delete borrowed_;
    borrowed_ = new cudabuild::detail::Borrowed;
    if (borrowed_->take(source.ptr(), View::wanted(), "an array argument")) {
      value_ = borrowed_->as<View>();
      return true;
    }
    if (is_last_pass) throw once_complete<error_already_set>();
    PyErr_Clear();
    return false;
  }

  operator View&() { return value_; }

 private:
  View value_;
  cudabuild::detail::Borrowed* borrowed_ = nullptr;
};
