// The few names of Python's stable ABI that arrays need. Python.h would slow every kernel's compile.
#pragma once

#include <sys/types.h>

// Weak, so that a program with no Python can call cudabuild::stream() too.
#define CUDABUILD_WEAK __attribute__((weak))

#pragma GCC visibility push(default)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wredundant-decls"
extern "C" {
struct _object;
struct _frame;
struct _ts;
extern _object* PyExc_RuntimeError;
extern _object* PyExc_TypeError;
extern _object* PyExc_ValueError;
void Py_IncRef(_object*);
void PyErr_Clear();
int PyErr_ExceptionMatches(_object*);
_object* PyErr_Format(_object*, const char*, ...);
int PyCapsule_IsValid(_object*, const char*);
void* PyCapsule_GetPointer(_object*, const char*);
_object* PyCapsule_New(void*, const char*, void (*)(_object*));
int PyDict_DelItem(_object*, _object*);
int PyDict_SetItem(_object*, _object*, _object*);
ssize_t PyDict_Size(_object*);
_frame* PyEval_GetFrame();
void PyEval_RestoreThread(_ts*);
_ts* PyEval_SaveThread();
int PyFrame_GetLineNumber(_frame*);
long PyLong_AsLong(_object*);
_object* PyLong_FromLong(long);
_object* PyLong_FromVoidPtr(void*);
_object* PyObject_Call(_object*, _object*, _object*);
_object* PyObject_GetAttr(_object*, _object*);
_object* PyObject_GetAttrString(_object*, const char*);
int PyObject_IsTrue(_object*);
_object* PyObject_Type(_object*);
_object* PyTuple_GetItem(_object*, ssize_t);
_object* PyTuple_New(ssize_t);
_object* PyUnicode_FromString(const char*);

CUDABUILD_WEAK _object*(Py_CompileString)(const char*, const char*, int);
CUDABUILD_WEAK void Py_DecRef(_object*);
CUDABUILD_WEAK _object* PyDict_GetItemString(_object*, const char*);
CUDABUILD_WEAK _object* PyDict_New();
CUDABUILD_WEAK int PyDict_SetItemString(_object*, const char*, _object*);
CUDABUILD_WEAK void PyErr_Fetch(_object**, _object**, _object**);
CUDABUILD_WEAK _object* PyErr_Occurred();
CUDABUILD_WEAK void PyErr_Restore(_object*, _object*, _object*);
CUDABUILD_WEAK void PyErr_WriteUnraisable(_object*);
CUDABUILD_WEAK _object* PyEval_EvalCode(_object*, _object*, _object*);
CUDABUILD_WEAK _object* PyEval_GetBuiltins();
CUDABUILD_WEAK _ts* PyGILState_GetThisThreadState();
CUDABUILD_WEAK void* PyLong_AsVoidPtr(_object*);
CUDABUILD_WEAK _object* PyObject_CallFunctionObjArgs(_object*, ...);
// These two use an enum that only Python.h can declare.
CUDABUILD_WEAK int cudabuild_ensure_gil() __asm__("PyGILState_Ensure");
CUDABUILD_WEAK void cudabuild_release_gil(int) __asm__("PyGILState_Release");
}
#pragma GCC diagnostic pop
#pragma GCC visibility pop

#pragma GCC visibility push(hidden)
namespace cudabuild::detail {

// Owns one reference. After a failure it is empty, and so is all that is derived from it.
class Ref {
 public:
  explicit Ref(_object* object = nullptr) : object_(object) {}
  Ref(const Ref&) = delete;
  ~Ref() { reset(); }
  operator _object*() const { return object_; }

  void reset(_object* object = nullptr) {
    if (object_) Py_DecRef(object_);
    object_ = object;
  }
  _object* release() {
    _object* const object = object_;
    object_ = nullptr;
    return object;
  }
  Ref attribute(const char* name) const { return Ref(object_ ? PyObject_GetAttrString(object_, name) : nullptr); }

 private:
  _object* object_;
};

inline Ref call_python(_object* function, _object* first = nullptr, _object* second = nullptr) {
  return Ref(function ? PyObject_CallFunctionObjArgs(function, first, second, nullptr) : nullptr);
}

// Puts the pending error aside for its lifetime, since Python code must not run while one is set.
class SavedError {
 public:
  SavedError() { PyErr_Fetch(&kind_, &value_, &traceback_); }
  SavedError(const SavedError&) = delete;
  ~SavedError() {
    if (PyErr_Occurred()) PyErr_WriteUnraisable(nullptr);
    PyErr_Restore(kind_, value_, traceback_);
  }

 private:
  _object *kind_, *value_, *traceback_;
};

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() noexcept(false) { PyEval_RestoreThread(state_); }  // Python may end a daemon thread here

 private:
  _ts* state_;
};

// The globals of Python source that is part of the module. Null, with an error, if it fails.
inline _object* run_embedded(const char* source, const char* file_name) {
  constexpr int kFileInput = 257;
  Ref globals(PyDict_New());
  PyDict_SetItemString(globals, "__builtins__", PyEval_GetBuiltins());
  const Ref code((Py_CompileString)(source, file_name, kFileInput));
  return code && Ref(PyEval_EvalCode(code, globals, globals)) ? globals.release() : nullptr;
}

}  // namespace cudabuild::detail
#pragma GCC visibility pop
