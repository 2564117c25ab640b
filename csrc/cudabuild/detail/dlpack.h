// The layouts of DLPack 1.x, written from its specification under names of our own.
#pragma once

#include <cstdint>

namespace cudabuild::dlpack {

enum DeviceKind : int32_t { kCpu = 1, kCuda = 2, kPinned = 3, kManaged = 13 };
enum TypeCode : uint8_t { kInt = 0, kUnsigned = 1, kFloat = 2, kBfloat = 4, kComplex = 5, kBool = 6, kE4m3 = 10, kE5m2 = 12, kE8m0 = 14 };
constexpr uint64_t kReadOnly = 1, kCopied = 2;

struct Type {
  uint8_t code, bits;
  uint16_t lanes;
  constexpr bool operator==(const Type& other) const { return code == other.code && bits == other.bits && lanes == other.lanes; }
};

struct Tensor {
  void* data;
  int32_t device_kind, device;
  int32_t rank;
  Type type;
  int64_t* shape;
  int64_t* strides;  // in elements; before DLPack 1.2, null if there are no gaps
  uint64_t byte_offset;
};

// In a capsule named dltensor_versioned. One named dltensor starts with a bare Tensor.
struct Versioned {
  uint32_t major, minor;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  Tensor tensor;
};

// An array type's __dlpack_c_exchange_api__, which spares the calls into Python.
struct Exchange {
  uint32_t major, minor;
  const Exchange* older;
  void* allocate;
  void* export_managed;
  void* import_managed;
  int (*view_of)(void* object, Tensor* out);  // may be null
  int (*current_stream)(int32_t device_kind, int32_t device, void** out);
};

}  // namespace cudabuild::dlpack
