// Take a Python array for the length of one call, and check that it is what the function wants.
#pragma once

#include <cstdio>

#include "frameworks.h"
#include "view.h"

#pragma GCC visibility push(hidden)
namespace cudabuild::detail {

// The first GPU array of a call sets its device, and the first whose maker has streams, its stream.
struct Call {
  cudaStream_t stream = nullptr;
  bool has_stream = false;
  int device = -1, earlier_device = -1;
  void (*find_stream)(Call&) = nullptr;  // for a call with no such array
};

inline Call& current_call() {
  static thread_local Call call;
  return call;
}

struct TypeName {
  explicit TypeName(dlpack::Type type) {
    const char* const kinds[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
    const char* kind = type.code <= dlpack::kBool ? kinds[type.code] : "a small float of bits ";
    if (type.code == dlpack::kBool) std::snprintf(text, sizeof text, "bool");
    else std::snprintf(text, sizeof text, type.lanes == 1 ? "%s%d" : "%s%d vectors", kind, type.bits);
  }
  char text[40];
};

class Borrowed {
 public:
  Borrowed() = default;
  Borrowed(const Borrowed&) = delete;

  ~Borrowed() {
    if (!sets_device_) return;
    Call& call = current_call();
    if (call.earlier_device != call.device) cudaSetDevice(call.earlier_device);
    call = Call();
  }

  // False, with a Python error that starts with `label`, if the array does not fit.
  bool take(_object* object, const Wanted& wanted, const char* label) {
    label_ = label;
    const ArrayType type = array_type_of(object);
    read_only_ = type.maker == Maker::jax;
    bool is_ordered = false;
    if (type.exchange) {
      if (type.exchange->view_of(object, &tensor_) || !enter(wanted)) return false;
      void* own = nullptr;
      if (!wanted.on_host && type.exchange->current_stream(tensor_.device_kind, tensor_.device, &own)) return false;
      Call& call = current_call();
      if (!wanted.on_host && !call.has_stream) call.stream = static_cast<cudaStream_t>(own), call.has_stream = true;
      is_ordered = wanted.on_host || call.stream == own;
    }
    return (is_ordered || through_python(object, type.maker, wanted)) && fits(wanted);
  }

  template <class View>
  View as() const {
    void* first = static_cast<char*>(tensor_.data) + tensor_.byte_offset;
    return View(static_cast<typename View::value_type*>(first), tensor_.shape, tensor_.strides);
  }

 private:
  template <class... Values>
  bool refuse(_object* kind, const char* format, Values... values) const {
    PyErr_Format(kind, format, label_, values...);
    return false;
  }

  bool enter(const Wanted& wanted) {
    const int kind = tensor_.device_kind, device = tensor_.device;
    const bool on_host = kind == dlpack::kCpu || kind == dlpack::kPinned;
    const bool on_gpu = kind == dlpack::kCuda || kind == dlpack::kManaged;
    if (wanted.on_host ? !on_host : !on_gpu) {
      return refuse(PyExc_ValueError, "%s must be on %s, but is on %s", wanted.on_host ? "the CPU" : "a CUDA GPU",
                    on_host ? "the CPU" : on_gpu ? "a CUDA GPU" : "another kind of device");
    }
    Call& call = current_call();
    if (on_host || call.device == device) return true;
    if (call.device >= 0) {
      return refuse(PyExc_ValueError, "%s must be on GPU %d like the other arrays, but is on GPU %d", call.device, device);
    }
    sets_device_ = true;
    call.device = call.earlier_device = device;
    // If either fails, so will the launch, with a better message.
    if (!cudaGetDevice(&call.earlier_device) && call.earlier_device != device) cudaSetDevice(device);
    return true;
  }

  bool through_python(_object* object, Maker maker, const Wanted& wanted) {
    const Ref exporter(PyObject_GetAttrString(object, "__dlpack__"));
    if (!exporter) {
      PyErr_Clear();
      const Ref name = Ref(PyObject_Type(object)).attribute("__name__");
      return refuse(PyExc_TypeError, "%s must be an array of %s with __dlpack__, but is a %S",
                    TypeName(wanted.type).text, static_cast<_object*>(name));
    }
    const Ref place = Ref(PyObject_GetAttrString(object, "__dlpack_device__")).call();
    _object* index = place ? PyTuple_GetItem(place, 1) : nullptr;
    if (!index) return false;
    tensor_.device_kind = PyLong_AsLong(PyTuple_GetItem(place, 0)), tensor_.device = PyLong_AsLong(index);
    if (PyErr_Occurred() || !enter(wanted)) return false;

    const Ref options(PyDict_New()), nothing(PyTuple_Pack(0)), one(PyLong_FromLong(1)), zero(PyLong_FromLong(0));
    if (!wanted.on_host) {
      Call& call = current_call();
      if (!call.has_stream && has_streams(maker) && !ask_stream(maker, call.stream)) return false;
      call.has_stream = true;
      // The maker orders its pending work before this stream. To DLPack the default stream is 1.
      PyDict_SetItemString(options, "stream", call.stream ? Ref(PyLong_FromVoidPtr(call.stream)) : Ref(PyLong_FromLong(1)));
    }
    const Ref newer(PyDict_Copy(options));
    PyDict_SetItemString(newer, "max_version", Ref(PyTuple_Pack(2, static_cast<_object*>(one), static_cast<_object*>(zero))));
    capsule_.reset(PyObject_Call(exporter, nothing, newer));
    if (!capsule_ && PyErr_ExceptionMatches(PyExc_TypeError)) {
      PyErr_Clear();
      capsule_.reset(PyObject_Call(exporter, nothing, options));
    }
    return capsule_ ? open_capsule() : unexportable();
  }

  // The capsule stays unclaimed, so it frees the export itself when we let go of it.
  bool open_capsule() {
    if (PyCapsule_IsValid(capsule_, "dltensor_versioned")) {
      auto* managed = static_cast<dlpack::Versioned*>(PyCapsule_GetPointer(capsule_, "dltensor_versioned"));
      if (managed->major != 1) return refuse(PyExc_TypeError, "%s must speak DLPack 1, but speaks %u", managed->major);
      read_only_ |= (managed->flags & dlpack::kReadOnly) != 0;
      tensor_ = managed->tensor;
      return true;
    }
    auto* bare = static_cast<dlpack::Tensor*>(PyCapsule_GetPointer(capsule_, "dltensor"));
    if (bare) tensor_ = *bare;
    return bare != nullptr;
  }

  bool unexportable() const {
    _object *kind, *why, *traceback;
    PyErr_Fetch(&kind, &why, &traceback);
    const Ref held[] = {Ref(kind), Ref(why), Ref(traceback)};
    return refuse(PyExc_TypeError, "%s cannot be passed through DLPack: %S", static_cast<_object*>(held[1]));
  }

  bool fits(const Wanted& wanted) const {
    const dlpack::Type type = tensor_.type;
    if (type.code != wanted.type.code || type.bits != wanted.type.bits || type.lanes != 1) {
      return refuse(PyExc_TypeError, "%s must hold %s, but holds %s", TypeName(wanted.type).text, TypeName(type).text);
    }
    if (tensor_.rank != wanted.rank) {
      return refuse(PyExc_ValueError, "%s must have rank %d, but has rank %d", wanted.rank, tensor_.rank);
    }
    if (wanted.writable && read_only_) {
      return refuse(PyExc_ValueError, "%s must be writable, but is read-only; pass a copy, or declare it const");
    }
    for (int axis = 0; axis < tensor_.rank; ++axis) {
      if (!tensor_.shape[axis]) return true;
    }
    long long step = 1;
    for (int axis = tensor_.rank - 1; axis >= 0 && tensor_.strides && !wanted.strided; step *= tensor_.shape[axis--]) {
      if (tensor_.shape[axis] > 1 && tensor_.strides[axis] != step) {
        return refuse(PyExc_ValueError, "%s must be contiguous, but axis %d has the stride %lld and not %lld", axis,
                      static_cast<long long>(tensor_.strides[axis]), step);
      }
    }
    return true;
  }

  dlpack::Tensor tensor_{};
  Ref capsule_;
  const char* label_ = "";
  bool read_only_ = false, sets_device_ = false;
};

}  // namespace cudabuild::detail
#pragma GCC visibility pop
