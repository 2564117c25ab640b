// What DLPack does not say about an array's maker: its current stream, and whether it is immutable.
#pragma once

#include <cuda_runtime_api.h>

#include <cstring>

#include "cpython.h"
#include "dlpack.h"

#pragma GCC visibility push(hidden)
namespace cudabuild::detail {

enum class Maker { other, torch, cupy, jax };

struct ArrayType {
  _object* type = nullptr;  // held, so that no other type can get its address
  Maker maker = Maker::other;
  const dlpack::Exchange* exchange = nullptr;
};

inline Maker maker_of(const Ref& type) {
  const Ref bases = type.attribute("__mro__");
  for (ssize_t i = 0; _object* base = bases ? PyTuple_GetItem(bases, i) : nullptr; ++i) {
    const Ref module(PyObject_GetAttrString(base, "__module__"));
    const char* name = module ? PyUnicode_AsUTF8AndSize(module, nullptr) : nullptr;
    if (!name) break;
    const auto is = [&](const char* package) {
      const size_t length = std::strlen(package);
      return !std::strncmp(name, package, length) && (!name[length] || name[length] == '.');
    };
    if (is("torch")) return Maker::torch;
    if (is("cupy")) return Maker::cupy;
    if (is("jax") || is("jaxlib")) return Maker::jax;
  }
  PyErr_Clear();
  return Maker::other;
}

inline ArrayType array_type_of(_object* object) {
  constexpr int kRemembered = 8;
  static thread_local ArrayType known[kRemembered];
  static thread_local int next = 0;
  const Ref type(PyObject_Type(object));
  for (const ArrayType& entry : known) {
    if (entry.type == type) return entry;
  }
  ArrayType& entry = known[next++ % kRemembered];
  Py_DecRef(entry.type);
  entry = {PyObject_Type(object), maker_of(type), nullptr};
  const Ref capsule = type.attribute("__dlpack_c_exchange_api__");
  if (capsule && PyCapsule_IsValid(capsule, "dlpack_exchange_api")) {
    auto* api = static_cast<const dlpack::Exchange*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
    while (api && api->major != 1) api = api->older;
    // Its views carry no read-only flag, and torch has no read-only tensors.
    if (api && api->view_of && entry.maker == Maker::torch) entry.exchange = api;
  }
  PyErr_Clear();
  return entry;
}

inline bool has_streams(Maker maker) { return maker == Maker::torch || maker == Maker::cupy; }

// On the current device. False, with a Python error, if the framework does not answer.
inline bool ask_stream(Maker maker, cudaStream_t& stream) {
  const bool is_torch = maker == Maker::torch;
  const Ref cuda(PyImport_ImportModule(is_torch ? "torch.cuda" : "cupy.cuda"));
  const Ref current = cuda.attribute(is_torch ? "current_stream" : "get_current_stream").call();
  const Ref address = current.attribute(is_torch ? "cuda_stream" : "ptr");
  if (address) stream = static_cast<cudaStream_t>(PyLong_AsVoidPtr(address));
  return !PyErr_Occurred();
}

}  // namespace cudabuild::detail
#pragma GCC visibility pop
