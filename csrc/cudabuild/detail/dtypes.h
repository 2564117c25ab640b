// The DLPack type of each C++ element type, and its name as NumPy and torch spell it.
#pragma once

#include <type_traits>
#include <utility>

#include "dlpack.h"

struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
struct __nv_fp8_e8m0;
struct float2;
struct double2;

namespace cudabuild::detail {

template <class Value, class... Others>
constexpr bool is_one_of = (std::is_same_v<Value, Others> || ...);

template <class Value>
constexpr bool is_narrow_float = is_one_of<Value, __half, __nv_bfloat16, __nv_fp8_e4m3, __nv_fp8_e5m2, __nv_fp8_e8m0>;

// The standard library's, libcu++'s, Thrust's or torch's.
template <class Value, class = void>
constexpr bool is_complex = false;
template <class Value>
constexpr bool is_complex<Value, std::void_t<decltype(std::declval<const Value>().imag()), typename Value::value_type>> = true;

template <class Value>
constexpr dlpack::Type type_of() {
  if constexpr (std::is_same_v<Value, __half>) {
    return {dlpack::kFloat, 16, 1};
  } else if constexpr (std::is_same_v<Value, __nv_bfloat16>) {
    return {dlpack::kBfloat, 16, 1};
  } else if constexpr (is_narrow_float<Value>) {
    return {std::is_same_v<Value, __nv_fp8_e4m3> ? dlpack::kE4m3 : std::is_same_v<Value, __nv_fp8_e5m2> ? dlpack::kE5m2 : dlpack::kE8m0, 8, 1};
  } else if constexpr (is_complex<Value> || is_one_of<Value, float2, double2>) {  // cuComplex.h names those two
    return {dlpack::kComplex, sizeof(Value) * 8, 1};
  } else {
    static_assert(std::is_arithmetic_v<Value>, "an array holds bools, integers, floats, complex numbers, __half, __nv_bfloat16 or fp8");
    const uint8_t code = std::is_same_v<Value, bool>       ? dlpack::kBool
                         : std::is_floating_point_v<Value> ? dlpack::kFloat
                         : std::is_signed_v<Value>         ? dlpack::kInt
                                                           : dlpack::kUnsigned;
    return {code, sizeof(Value) * 8, 1};
  }
}

// A short string that can be built at compile time.
struct Text {
  constexpr void add(const char* more) {
    while (*more) text[length++] = *more++;
  }
  constexpr void add(int number) {
    int unit = 1;
    while (number / unit > 9) unit *= 10;
    for (; unit; unit /= 10) text[length++] = static_cast<char>('0' + number / unit % 10);
  }

  char text[64] = {};
  int length = 0;
};

constexpr Text name_of(dlpack::Type type) {
  const char* const kinds[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool",
                               "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz", "float8_e4m3fn",
                               "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu",
                               "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"};
  Text name;
  name.add(type.code < sizeof kinds / sizeof *kinds ? kinds[type.code] : "an unknown type");
  if (type.code < dlpack::kBool) name.add(type.bits);
  if (type.lanes != 1) name.add("_x"), name.add(type.lanes);
  return name;
}

}  // namespace cudabuild::detail
