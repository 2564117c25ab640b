// Lets pybind11 pass views. Only declarations of it are used, so it may be included later or never.
#pragma once

#include <cstddef>
#include <utility>

#include "borrow.h"

namespace pybind11 __attribute__((visibility("hidden"))) {
class handle;
class error_already_set;
namespace detail {
class loader_life_support;
template <size_t Rank, typename... Ts>
struct descr;
template <typename Value, typename SFINAE>
class type_caster;
}  // namespace detail
}  // namespace pybind11

#pragma GCC visibility push(hidden)
namespace cudabuild::detail {

// A Call and its arrays. Casters cannot own them: those inside std::optional or std::vector end
// before the function starts. So a capsule does, which pybind11 keeps until the function returns.
class BoundCall {
 public:
  template <class LifeSupport, class Handle>
  static BoundCall& current() {
    Thread& thread = this_thread();
    if (auto* latest = thread.call ? static_cast<BoundCall*>(thread.call->owner) : nullptr) {
      // pybind11 takes a new reference only if this call, unlike an outer one, does not hold it yet.
      const Handle capsule(latest->capsule_);
      const auto references = capsule.ref_count();
      LifeSupport::add_patient(capsule);
      if (capsule.ref_count() == references) return *latest;
    }
    auto* made = new BoundCall(thread);
    const Ref capsule(made->capsule_ = PyCapsule_New(made, nullptr, [](_object* ended) {
      delete static_cast<BoundCall*>(PyCapsule_GetPointer(ended, nullptr));
    }));
    LifeSupport::add_patient(Handle(made->capsule_));
    return *made;
  }

  BoundCall(const BoundCall&) = delete;
  ~BoundCall() noexcept(false) {
    while (others_) delete std::exchange(others_, others_->next);
  }

  Borrowed& another_array() {
    if (count_ < kFew) return first_[count_++];
    return (others_ = new Other{{}, others_})->array;
  }

  Call call;

 private:
  explicit BoundCall(Thread& thread) : call(thread) { call.owner = this; }

  struct Other {
    Borrowed array;
    Other* next;
  };
  static constexpr int kFew = 4;
  Borrowed first_[kFew];
  int count_ = 0;
  Other* others_ = nullptr;
  _object* capsule_ = nullptr;
};

// A caster can raise its own error, or let other overloads have their turn, but not both.
// pybind11 does not say whether there are others. If there are, it first tries them all without
// conversions, and a caster that sees such a try fail notes the line of Python that made the call.
struct CallSite {
  static CallSite now() {
    _frame* frame = PyEval_GetFrame();
    return {frame, frame ? PyFrame_GetLineNumber(frame) : -1};
  }
  static CallSite& last_overloaded() {
    static thread_local CallSite site;
    return site;
  }
  bool operator==(const CallSite& other) const { return frame == other.frame && line == other.line; }

  _frame* frame;
  int line;
};

// For signatures, which pybind11 lists when no overload fits.
constexpr Text name_of(const Wanted& wanted) {
  Text name;
  name.add(wanted.strided ? "strided_" : ""), name.add(wanted.on_host ? "host_array[" : "array[");
  name.add(wanted.writable ? "" : "const "), name.add(name_of(wanted.type).text);
  if (wanted.rank != kAnyRank) name.add(", "), name.add(wanted.rank);
  name.add("]");
  return name;
}

template <class View, size_t... Index>
constexpr auto signature_of(std::index_sequence<Index...>) {
  constexpr Text name = name_of(View::wanted());
  return pybind11::detail::descr<sizeof...(Index)>(name.text[Index]...);
}

}  // namespace cudabuild::detail
#pragma GCC visibility pop

template <class View>
class pybind11::detail::type_caster<View, std::enable_if_t<cudabuild::detail::is_view<View>>> {
  template <class Value>
  using once_complete = std::conditional_t<cudabuild::detail::is_view<View>, Value, void>;
  using CallSite = cudabuild::detail::CallSite;

 public:
  static constexpr auto name =
      cudabuild::detail::signature_of<View>(std::make_index_sequence<cudabuild::detail::name_of(View::wanted()).length>());
  template <class>
  using cast_op_type = View&;

  type_caster() = default;
  type_caster(type_caster&& other) noexcept : borrowed_(other.borrowed_) { is_settled_ = other.is_settled_ = true; }
  ~type_caster() {
    if (!is_settled_) CallSite::last_overloaded() = CallSite::now();
  }

  bool load(once_complete<handle> source, bool is_last_pass) {
    using namespace cudabuild::detail;
    constexpr Wanted wanted = View::wanted();
    is_settled_ = is_last_pass;
    BoundCall& bound = BoundCall::current<once_complete<loader_life_support>, once_complete<handle>>();
    borrowed_ = &bound.another_array();
    if (borrowed_->take(bound.call, source.ptr(), wanted.writable, "an array argument")) {
      if (borrowed_->misfit(wanted) != Misfit::none) {
        if (!is_last_pass || CallSite::last_overloaded() == CallSite::now()) return false;
        borrowed_->refuse_misfit(wanted);
      } else if (borrowed_->require_safe(wanted)) {
        return true;
      }
    }
    // A TypeError says that this is no array for us. Another overload may still want it.
    const bool is_final = is_last_pass && !(PyErr_ExceptionMatches(PyExc_TypeError) && CallSite::last_overloaded() == CallSite::now());
    if (is_final) throw once_complete<error_already_set>();
    PyErr_Clear();
    return false;
  }

  operator View&() {
    is_settled_ = true;
    return value_ = borrowed_->use<View>();
  }

 private:
  View value_;
  cudabuild::detail::Borrowed* borrowed_ = nullptr;
  bool is_settled_ = false;
};
