// Take a Python array for the length of one call, and check that it is what the function wants.
#pragma once

#include "call.h"
#include "torch_library.h"
#include "view.h"

#pragma GCC visibility push(hidden)
namespace cudabuild::detail {

// The first way in which an array differs from what is wanted.
enum class Misfit { none, no_array, device, type, rank, read_only, copy, gaps };

// It must end before its Call does. A method that returns false has set a Python error.
class Borrowed {
 public:
  Borrowed() {}
  Borrowed(const Borrowed&) = delete;
  ~Borrowed() noexcept(false) {
    if (object_) give_back();
  }

  bool is_taken() const { return object_ != nullptr; }
  dlpack::Type type() const { return tensor_.type; }
  const dlpack::Tensor& tensor() const { return tensor_; }
  const char* label() const { return label_; }
  char* first() const { return static_cast<char*>(tensor_.data) + tensor_.byte_offset; }
  bool has_gaps() const {
    int64_t step = 0;
    return axis_with_gaps(step) >= 0;
  }

  // Fails only for an array that no function could take. Errors start with `label`.
  bool take(Call& call, _object* object, bool may_write, const char* label) {
    const ArrayType* known = call.thread.types.of(object);
    if (!known) return false;
    const ArrayType type = *known;
    Py_IncRef(object);
    object_ = object, call_ = &call, label_ = label, tensor_ = {};
    is_torch_ = type.is_torch, is_read_only_ = is_jax_ = type.is_jax;
    torch_ = type.exchange ? TorchLibrary::loaded(object) : nullptr;
    if (torch_) {
      if (!type.exchange->view_of(object, &tensor_) && torch_->is_ordinary(object, tensor_)) {
        return require_untraced() && (!is_on_gpu() || join_torch(*type.exchange));
      }
      PyErr_Clear();
      tensor_ = {}, torch_ = nullptr;
    }
    if (!type.prepare) return through_dlpack(object, type, may_write && !is_jax_);
    const Ref prepared = call_python(type.prepare, object, Ref(PyUnicode_FromString(label)));
    if (!prepared) return false;
    is_copy_ = PyObject_IsTrue(PyTuple_GetItem(prepared, 1));
    return through_dlpack(PyTuple_GetItem(prepared, 0), type, false);
  }

  Misfit misfit(const Wanted& wanted) const {
    if (!tensor_.device_kind) return Misfit::no_array;
    if (wanted.on_host ? !is_on_host() : !is_on_gpu()) return Misfit::device;
    if (!(tensor_.type == wanted.type)) return Misfit::type;
    if (wanted.rank == kAnyRank ? tensor_.rank > kMostAxes : tensor_.rank != wanted.rank) return Misfit::rank;
    if (wanted.writable && is_read_only_) return Misfit::read_only;
    if (wanted.writable && is_copy_) return Misfit::copy;
    return wanted.strided || !has_gaps() ? Misfit::none : Misfit::gaps;
  }

  // Sets the error for an array that has a misfit.
  bool refuse_misfit(const Wanted& wanted) const {
    switch (misfit(wanted)) {
      case Misfit::no_array:
        return refuse(PyExc_TypeError, "%s must be an array of %s with __dlpack__, but is a %S", name_of(wanted.type).text,
                      static_cast<_object*>(Ref(PyObject_Type(object_)).attribute("__name__")));
      case Misfit::device:
        return refuse(PyExc_ValueError, "%s must be on %s, but is on %s", wanted.on_host ? "the CPU" : "a CUDA GPU",
                      is_on_host() ? "the CPU" : is_on_gpu() ? "a CUDA GPU" : "another kind of device");
      case Misfit::type:
        return refuse(PyExc_TypeError, "%s must hold %s, but holds %s", name_of(wanted.type).text, name_of(tensor_.type).text);
      case Misfit::rank:
        if (wanted.rank == kAnyRank) return refuse(PyExc_ValueError, "%s must have at most %d axes, but has %d", kMostAxes, tensor_.rank);
        return refuse(PyExc_ValueError, "%s must have rank %d, but has rank %d", wanted.rank, tensor_.rank);
      case Misfit::read_only:
        return refuse(PyExc_ValueError, "%s must be writable, but %s",
                      is_jax_ ? "a JAX array never is; write to a CuPy, torch or NumPy array, and pass that to jax.dlpack.from_dlpack"
                              : "is read-only; pass a copy, or declare it const");
      case Misfit::copy:
        return refuse(PyExc_ValueError, "%s must be writable, but %s",
                      is_torch_ ? "torch has only marked it as negated or conjugated; call resolve_conj() and resolve_neg() on it"
                                : "its library exports a copy, so the writes would be lost");
      default:
        int64_t step = 0;
        const int axis = axis_with_gaps(step);
        return refuse(PyExc_ValueError, "%s must be contiguous, but axis %d has the stride %lld and not %lld", axis,
                      static_cast<long long>(tensor_.strides[axis]), static_cast<long long>(step));
    }
  }

  // Autograd cannot know the derivative of a write, so its gradients would be wrong.
  bool require_safe(const Wanted& wanted) const {
    if (!is_torch_) return true;
    if (!wanted.writable) {
      static _object* const watched = from_frameworks("WATCHED_READS");
      return !PyDict_Size(watched) || call_python(from_frameworks("note_read"), object_);
    }
    if (torch_) {
      if (!torch_->is_recorded_by_autograd(object_)) return true;
    } else {
      const Ref answer = call_python(from_frameworks("is_recorded_by_autograd"), object_);
      if (!answer || !PyObject_IsTrue(answer)) return answer != nullptr;
    }
    return refuse(PyExc_RuntimeError,
                  "%s requires grad, and autograd cannot follow a write to it; declare it const, call the function "
                  "under torch.no_grad(), or make an operator with as_torch_op");
  }

  template <class View>
  View use() {
    is_used_ = true, is_written_ = View::wanted().writable;
    View view(static_cast<typename View::value_type*>(static_cast<void*>(first())), tensor_.rank, tensor_.shape, tensor_.strides);
    view.set_label(label_);
    return view;
  }

  struct Span {
    void* start;
    long long bytes;
  };

  // From its lowest element to its highest.
  Span span() const {
    long long low = 0, high = 0, step = 1;
    for (int axis = tensor_.rank - 1; axis >= 0; step *= tensor_.shape[axis--]) {
      const long long reach = (tensor_.shape[axis] - 1) * (tensor_.strides ? tensor_.strides[axis] : step);
      (reach < 0 ? low : high) += reach;
    }
    const int width = tensor_.type.bits / 8;
    return {first() + low * width, step ? (high - low + 1) * width : 0};
  }

 private:
  template <class... Values>
  bool refuse(_object* kind, const char* format, Values... values) const {
    PyErr_Format(kind, format, label_, values...);
    return false;
  }

  bool is_on_host() const { return tensor_.device_kind == dlpack::kCpu || tensor_.device_kind == dlpack::kPinned; }
  bool is_on_gpu() const { return tensor_.device_kind == dlpack::kCuda || tensor_.device_kind == dlpack::kManaged; }

  // The last axis whose stride is not `step`, or -1.
  int axis_with_gaps(int64_t& step) const {
    for (int axis = 0; axis < tensor_.rank; ++axis) {
      if (!tensor_.shape[axis]) return -1;
    }
    step = 1;
    for (int axis = tensor_.rank - 1; axis >= 0 && tensor_.strides; step *= tensor_.shape[axis--]) {
      if (tensor_.shape[axis] > 1 && tensor_.strides[axis] != step) return axis;
    }
    return -1;
  }

  bool require_untraced() const {
    Thread& thread = call_->thread;
    if (!thread.torch_keys) thread.torch_keys = torch_->included_keys();
    const uint64_t keys = *thread.torch_keys;
    if (!keys || keys == thread.untraced_keys) return true;
    const Ref has_no_modes = call_python(from_frameworks("is_untraced"), Ref(PyUnicode_FromString(label_)));
    if (has_no_modes && PyObject_IsTrue(has_no_modes)) thread.untraced_keys = keys;
    return has_no_modes != nullptr;
  }

  bool enter() const {
    return call_->enter(tensor_.device) || refuse(PyExc_ValueError, "%s must be on GPU %d like the other arrays, but is on GPU %d",
                                                  call_->device(), tensor_.device);
  }

  bool join_torch(const dlpack::Exchange& exchange) {
    void* own = nullptr;
    if (!enter() || exchange.current_stream(tensor_.device_kind, tensor_.device, &own)) return false;
    call_->join(stream_ = static_cast<cudaStream_t>(own));
    return has_stream_ = true;
  }

  struct Words {
    _object *exporter = from_frameworks("EXPORT"), *device = from_frameworks("DEVICE"), *stream = from_frameworks("STREAM");
    _object *max_version = from_frameworks("MAX_VERSION"), *version = from_frameworks("VERSION");
    _object *copy = from_frameworks("COPY"), *no = from_frameworks("FALSE");
  };

  bool through_dlpack(_object* object, const ArrayType& type, bool forbids_copy) {
    static const Words words;
    const Ref exporter(PyObject_GetAttr(object, words.exporter));
    if (!exporter) return PyErr_Clear(), true;
    const Ref place = call_python(Ref(PyObject_GetAttr(object, words.device)));
    _object* index = place ? PyTuple_GetItem(place, 1) : nullptr;
    if (!index) return unexportable();
    tensor_.device_kind = static_cast<int>(PyLong_AsLong(PyTuple_GetItem(place, 0)));
    tensor_.device = static_cast<int>(PyLong_AsLong(index));
    if (PyErr_Occurred()) return unexportable();
    if (!is_on_host() && !is_on_gpu()) return true;

    const Ref options(PyDict_New()), nothing(PyTuple_New(0));
    if (is_on_gpu()) {
      has_stream_ = type.current_stream != nullptr;
      if (!enter() || !(has_stream_ ? ask_stream(type.current_stream, index, stream_) : call_->stream_so_far(stream_))) return false;
      if (has_stream_) call_->join(stream_);
      // The library orders its work before this stream. To DLPack, -1 is none and 1 is the default stream.
      const Ref stream(has_stream_ ? PyLong_FromLong(-1) : stream_ ? PyLong_FromVoidPtr(stream_) : PyLong_FromLong(1));
      PyDict_SetItem(options, words.stream, stream);
    }
    // Older libraries lack the newer keywords, so these are dropped one by one.
    _object* const newer[] = {words.max_version, words.copy};
    PyDict_SetItem(options, words.max_version, words.version);
    if (forbids_copy) PyDict_SetItem(options, words.copy, words.no);
    for (int left = 1 + forbids_copy;; PyDict_DelItem(options, newer[--left])) {
      if ((capsule_ = PyObject_Call(exporter, nothing, options))) return open_capsule();
      if (!left || !PyErr_ExceptionMatches(PyExc_TypeError)) return unexportable();
      PyErr_Clear();
    }
  }

  // The capsule stays unclaimed, so it frees the export itself when we let go of it.
  bool open_capsule() {
    if (PyCapsule_IsValid(capsule_, "dltensor_versioned")) {
      auto* managed = static_cast<dlpack::Versioned*>(PyCapsule_GetPointer(capsule_, "dltensor_versioned"));
      if (managed->major != 1) return refuse(PyExc_TypeError, "%s must speak DLPack 1, but speaks %u", managed->major);
      is_read_only_ |= (managed->flags & dlpack::kReadOnly) != 0;
      is_copy_ |= (managed->flags & dlpack::kCopied) != 0;
      tensor_ = managed->tensor;
    } else if (auto* bare = static_cast<dlpack::Tensor*>(PyCapsule_GetPointer(capsule_, "dltensor"))) {
      tensor_ = *bare;
    } else {
      return unexportable();
    }
    bool is_empty = false;
    for (int axis = 0; axis < tensor_.rank; ++axis) is_empty |= !tensor_.shape[axis];
    return tensor_.data || is_empty || refuse(PyExc_ValueError, "%s has no memory: its library exports a null pointer");
  }

  bool unexportable() const {
    _object *kind, *why, *traceback;
    PyErr_Fetch(&kind, &why, &traceback);
    const Ref held[] = {Ref(kind), Ref(why), Ref(traceback)};
    return refuse(PyExc_TypeError, "%s cannot be passed through DLPack: %S", why ? why : kind);
  }

  void give_back() {
    if (is_used_ && is_on_gpu()) has_stream_ ? call_->hand_back(stream_) : call_->finish();
    // As after torch's own in-place operators, a backward that saved this tensor now fails.
    if (torch_ && is_written_) torch_->bump_version(object_);
    if (capsule_) {
      const SavedError saved;  // some libraries free an export with Python code
      if (is_torch_ && is_written_) call_python(from_frameworks("bump_version"), object_);
      Py_DecRef(capsule_);
    }
    Py_DecRef(object_);
  }

  // Valid once it is taken.
  dlpack::Tensor tensor_;
  Call* call_;
  const TorchLibrary* torch_;  // null unless the shortcut serves this tensor
  const char* label_;
  cudaStream_t stream_;

  _object *object_ = nullptr, *capsule_ = nullptr;
  bool is_torch_ = false, is_jax_ = false, is_read_only_ = false, is_copy_ = false;
  bool has_stream_ = false, is_used_ = false, is_written_ = false;
};

}  // namespace cudabuild::detail
#pragma GCC visibility pop
