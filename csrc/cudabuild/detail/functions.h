// Describes a plain function to the code in runtime/functions.cpp, which alone talks to Python.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "borrow.h"

#pragma GCC visibility push(hidden)
namespace cudabuild::detail {

enum class Kind { boolean, integer, natural, real, complex, text, array };

constexpr int kNoSequence = -1, kAnyLength = -2;

struct Parameter {
  Kind kind;
  int bits = 0;
  Wanted array = {};
  int length = kNoSequence;  // of a sequence of integers
  bool is_optional = false, has_default = false;
};

struct Argument {
  ~Argument() noexcept(false) { std::free(items); }

  bool is_none = false, takes_default = false;
  long long integer = 0;
  double real = 0, imaginary = 0;
  const char* text = nullptr;
  long long* items = nullptr;
  ssize_t length = 0;
  Borrowed array;
};

// What only the source's text says of a function.
struct Words {
  const char* name;
  const char* parameters;  // their names, with commas between them
  const char* signature;   // as Python writes it
  const char* comment;
  unsigned long long uint64s;  // a bit for each parameter that is written as one, and not as size_t
};

// Each links itself into the module's list as the module is loaded. Instances share a name.
struct Function {
  Function(Words words, int count, const Parameter* parameters, bool has_result, _object* (*call)(Argument*));

  Words words;
  int count;
  const Parameter* parameters;
  bool has_result;
  _object* (*call)(Argument*);
  const Function* next;
};

constexpr int kMostParameters = 32;

_object* make_module(const char* name);
_object* none_result();
_object* bool_result(bool);
_object* integer_result(long long);
_object* natural_result(unsigned long long);
_object* real_result(double);
_object* complex_result(double, double);
_object* text_result(const char*, size_t);
void take_the_gil_back(_ts*);

// A source that has read Python.h may call Python.
#if defined(Py_PYTHON_H) || defined(CUDABUILD_HOLD_GIL)
constexpr bool kHoldsGil = true;
#else
constexpr bool kHoldsGil = false;
#endif

template <bool HoldsGil>
struct WhileRunning {
  ~WhileRunning() {
    if (state) take_the_gil_back(state);
  }
  _ts* state = HoldsGil ? nullptr : PyEval_SaveThread();
};

// By their members, so that <optional>, <string> and <vector> need not be read.
template <class Value, class = void>
constexpr bool is_optional = false;
template <class Value>
constexpr bool is_optional<Value, std::void_t<decltype(std::declval<Value>().has_value()), typename Value::value_type>> = true;

template <class Value, class = void>
constexpr bool is_string = false;
template <class Value>
constexpr bool is_string<Value, std::enable_if_t<std::is_same_v<typename Value::traits_type::char_type, char>>> = true;

template <class Value>
constexpr auto length_of(int) -> decltype(std::declval<Value>().reserve(1), 0) { return kAnyLength; }
template <class Value>
constexpr auto length_of(long) -> decltype(std::declval<Value>().fill({}), 0) { return std::tuple_size<Value>::value; }
template <class Value>
constexpr int length_of(...) { return kNoSequence; }
template <class Value>
constexpr int sequence_length = length_of<Value>(0);

template <class Value>
constexpr Parameter parameter(bool has_default = false) {
  Parameter made = {Kind::text};
  if constexpr (is_optional<Value>) {
    made = parameter<typename Value::value_type>();
    made.is_optional = true;
  } else if constexpr (is_view<Value>) {
    made = {Kind::array, 0, Value::wanted()};
  } else if constexpr (is_string<Value> || std::is_same_v<Value, const char*>) {
  } else if constexpr (sequence_length<Value> != kNoSequence) {
    using Item = typename Value::value_type;
    static_assert(std::is_integral_v<Item> && !std::is_same_v<Item, bool>, "a sequence in `functions` holds integers");
    made = parameter<Item>();
    made.length = sequence_length<Value>;
  } else if constexpr (is_complex<Value>) {
    made = {Kind::complex};
  } else if constexpr (is_narrow_float<Value> || std::is_floating_point_v<Value>) {
    made = {Kind::real};
  } else {
    static_assert(std::is_integral_v<Value>,
                  "a function in `functions` takes cudabuild arrays, numbers, bools, strings, std::optional, "
                  "and std::vector or std::array of integers");
    made = {std::is_same_v<Value, bool> ? Kind::boolean : std::is_signed_v<Value> ? Kind::integer : Kind::natural, sizeof(Value) * 8};
  }
  made.has_default = has_default;
  return made;
}

template <class Value>
Value from_argument(Argument& argument) {
  if constexpr (is_optional<Value>) return argument.is_none ? Value() : Value(from_argument<typename Value::value_type>(argument));
  else if constexpr (is_view<Value>) return argument.array.use<Value>();
  else if constexpr (is_string<Value>) return Value(argument.text, argument.length);
  else if constexpr (std::is_pointer_v<Value>) return argument.text;
  else if constexpr (sequence_length<Value> == kAnyLength) return Value(argument.items, argument.items + argument.length);
  else if constexpr (sequence_length<Value> != kNoSequence) {
    Value items = {};
    for (ssize_t i = 0; i < argument.length; ++i) items[i] = static_cast<typename Value::value_type>(argument.items[i]);
    return items;
  } else if constexpr (is_complex<Value>) return Value(argument.real, argument.imaginary);
  else if constexpr (std::is_integral_v<Value>) return static_cast<Value>(argument.integer);
  else return static_cast<Value>(argument.real);
}

template <class Value>
_object* to_result(const Value& value) {
  if constexpr (is_optional<Value>) return value ? to_result(*value) : none_result();
  else if constexpr (is_string<Value>) return text_result(value.data(), value.size());
  else if constexpr (std::is_same_v<Value, const char*>) return value ? text_result(value, std::strlen(value)) : none_result();
  else if constexpr (std::is_same_v<Value, bool>) return bool_result(value);
  else if constexpr (is_complex<Value>) return complex_result(value.real(), value.imag());
  else if constexpr (is_narrow_float<Value>) return real_result(static_cast<float>(value));
  else if constexpr (std::is_floating_point_v<Value>) return real_result(value);
  else if constexpr (std::is_signed_v<Value>) return integer_result(value);
  else {
    static_assert(std::is_unsigned_v<Value>, "a function in `functions` returns a number, a bool, a string or nothing");
    return natural_result(value);
  }
}

// A pointer to a function has no default arguments. Generated code repeats each one, in the
// function's own namespace, as `template <class V> static V value(At<2>) { return 1e-5f; }`.
template <size_t Index>
struct At {};
struct NoDefaults {};

template <class Defaults, size_t Index, size_t Count, class = void>
constexpr bool has_default = false;
template <class Defaults, size_t Index, size_t Count>
constexpr bool has_default<Defaults, Index, Count, std::void_t<decltype(Defaults::template cudabuild_value<int>(At<Index>()))>> =
    Defaults::cudabuild_count == Count;

template <auto Target, class Defaults, bool HoldsGil, class Result, class... Parameters>
struct Caller {
  template <class Value, size_t Index>
  static Value value_of(Argument& argument) {
    if constexpr (has_default<Defaults, Index, sizeof...(Parameters)>) {
      if (argument.takes_default) return Defaults::template cudabuild_value<Value>(At<Index>());
    }
    return from_argument<Value>(argument);
  }

  // The values have names, so that a parameter may be a reference.
  static _object* run(std::decay_t<Parameters>... values) {
    const auto body = [&]() -> Result {
      const WhileRunning<HoldsGil> running;
      return Target(static_cast<Parameters&&>(values)...);
    };
    if constexpr (std::is_void_v<Result>) return body(), none_result();
    else return to_result<std::decay_t<Result>>(body());
  }

  template <size_t... Index>
  static _object* call([[maybe_unused]] Argument* arguments) {
    return run(value_of<std::decay_t<Parameters>, Index>(arguments[Index])...);
  }

  template <size_t... Index>
  static Function describe(Words words, std::index_sequence<Index...>) {
    constexpr size_t count = sizeof...(Parameters);
    static_assert(count <= kMostParameters, "a function in `functions` has at most 32 parameters");
    static constexpr Parameter parameters[] = {parameter<std::decay_t<Parameters>>(has_default<Defaults, Index, count>)..., {}};
    return {words, count, parameters, !std::is_void_v<Result>, call<Index...>};
  }
};

template <auto Target, class Defaults, class Result, class... Parameters>
static Function expose(Words words, Result (*)(Parameters...)) {
  return Caller<Target, Defaults, kHoldsGil, Result, Parameters...>::describe(words, std::index_sequence_for<Parameters...>());
}

}  // namespace cudabuild::detail
#pragma GCC visibility pop
