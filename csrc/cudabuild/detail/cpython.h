// The few names of Python's stable ABI that arrays need. Python.h would slow every kernel's compile.
#pragma once

#include <sys/types.h>

#pragma GCC visibility push(default)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wredundant-decls"
extern "C" {
struct _object;
extern _object* PyExc_TypeError;
extern _object* PyExc_ValueError;
void Py_DecRef(_object*);
void PyErr_Clear();
int PyErr_ExceptionMatches(_object*);
void PyErr_Fetch(_object**, _object**, _object**);
_object* PyErr_Format(_object*, const char*, ...);
_object* PyErr_Occurred();
int PyCapsule_IsValid(_object*, const char*);
void* PyCapsule_GetPointer(_object*, const char*);
_object* PyDict_Copy(_object*);
_object* PyDict_New();
int PyDict_SetItemString(_object*, const char*, _object*);
_object* PyImport_ImportModule(const char*);
long PyLong_AsLong(_object*);
void* PyLong_AsVoidPtr(_object*);
_object* PyLong_FromLong(long);
_object* PyLong_FromVoidPtr(void*);
_object* PyObject_Call(_object*, _object*, _object*);
_object* PyObject_CallFunctionObjArgs(_object*, ...);
_object* PyObject_GetAttrString(_object*, const char*);
_object* PyObject_Type(_object*);
_object* PyTuple_GetItem(_object*, ssize_t);
_object* PyTuple_Pack(ssize_t, ...);
const char* PyUnicode_AsUTF8AndSize(_object*, ssize_t*);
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
  ~Ref() { Py_DecRef(object_); }
  operator _object*() const { return object_; }

  void reset(_object* object) {
    Py_DecRef(object_);
    object_ = object;
  }
  Ref attribute(const char* name) const { return Ref(object_ ? PyObject_GetAttrString(object_, name) : nullptr); }
  Ref call(_object* argument = nullptr) const {
    return Ref(object_ ? PyObject_CallFunctionObjArgs(object_, argument, nullptr) : nullptr);
  }

 private:
  _object* object_;
};

}  // namespace cudabuild::detail
#pragma GCC visibility pop
