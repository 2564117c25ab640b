// From the objects of a call to the values of a function's parameters.
#pragma once

#include <Python.h>
#include <cudabuild/detail/functions.h>

#include <cstdio>
#include <initializer_list>

namespace {
using namespace cudabuild::detail;

// One callable: a plain function, or the instances of a template.
struct Callable {
  const Function* first;
  int instances;  // they follow each other in the module's list
  PyMethodDef definition;
  char names[kMostParameters][48];
  char labels[kMostParameters][160];

  const char* name() const { return first->words.name; }
};

bool refuse(PyObject* kind, const char* label, const char* wanted, PyObject* given) {
  PyErr_Clear();
  const Ref type = Ref(PyObject_Type(given)).attribute("__name__");
  if (kind == PyExc_TypeError) PyErr_Format(kind, "%s must be %s, but is a %S", label, wanted, static_cast<PyObject*>(type));
  else PyErr_Format(kind, "%s must be %s, but is %R", label, wanted, given);
  return false;
}

bool read_integer(PyObject* given, const Parameter& parameter, const char* label, long long& value) {
  const Ref index(PyNumber_Index(given));
  if (!index) return refuse(PyExc_TypeError, label, "an integer", given);
  const int spare = 64 - parameter.bits;
  const bool is_signed = parameter.kind == Kind::integer;
  const unsigned long long bits = is_signed ? PyLong_AsLongLong(index) : PyLong_AsUnsignedLongLong(index);
  value = bits;
  const bool fits = is_signed ? static_cast<long long>(bits << spare) >> spare == value : bits << spare >> spare == bits;
  if (fits && !PyErr_Occurred()) return true;
  char range[48];
  std::snprintf(range, sizeof range, "in the range of %sint%d", is_signed ? "" : "u", parameter.bits);
  return refuse(PyExc_ValueError, label, range, given);
}

bool read_integers(PyObject* given, const Parameter& parameter, const char* label, Argument& argument) {
  const Ref items(PySequence_Check(given) && !PyUnicode_Check(given) ? PySequence_Tuple(given) : nullptr);
  if (!items) return refuse(PyExc_TypeError, label, "a sequence of integers", given);
  argument.length = PyTuple_Size(items);
  if (parameter.length != kAnyLength && argument.length != parameter.length) {
    return PyErr_Format(PyExc_ValueError, "%s must have %d items, but has %zd", label, parameter.length, argument.length);
  }
  argument.items = static_cast<long long*>(std::calloc(argument.length + 1, sizeof(long long)));
  if (!argument.items) return PyErr_NoMemory();
  char item[192];
  std::snprintf(item, sizeof item, "each item of %s", label);
  for (ssize_t i = 0; i < argument.length; ++i) {
    if (!read_integer(PyTuple_GetItem(items, i), parameter, item, argument.items[i])) return false;
  }
  return true;
}

bool read_complex(PyObject* given, const char* label, Argument& argument) {
  const Ref number(PyNumber_Check(given) ? PyObject_CallFunctionObjArgs(reinterpret_cast<PyObject*>(&PyComplex_Type), given, nullptr) : nullptr);
  if (!number) return refuse(PyExc_TypeError, label, "a complex number", given);
  argument.real = PyComplex_RealAsDouble(number), argument.imaginary = PyComplex_ImagAsDouble(number);
  return true;
}

// A signature shows a default that is no literal as `...`, so that asks for it too.
bool is_left_out(PyObject* given, const Parameter& parameter) {
  return !given || (given == Py_None && parameter.is_optional) || (given == Py_Ellipsis && parameter.has_default);
}

bool read(Call& call, PyObject* given, const Parameter& parameter, const char* label, Argument& argument) {
  if (is_left_out(given, parameter)) {
    if (parameter.has_default && given != Py_None) return argument.takes_default = true;
    if (parameter.is_optional) return argument.is_none = true;
    return PyErr_Format(PyExc_TypeError, "%s is missing", label);
  }
  if (parameter.length != kNoSequence) return read_integers(given, parameter, label, argument);
  switch (parameter.kind) {
    case Kind::array:
      if (!argument.array.is_taken() && !argument.array.take(call, given, parameter.array.writable, label)) return false;
      if (argument.array.misfit(parameter.array) != Misfit::none) return argument.array.refuse_misfit(parameter.array);
      return argument.array.require_safe(parameter.array);
    case Kind::real:
      argument.real = PyFloat_AsDouble(given);
      return argument.real != -1 || !PyErr_Occurred() || refuse(PyExc_TypeError, label, "a float", given);
    case Kind::complex:
      return read_complex(given, label, argument);
    case Kind::boolean:
      // A string or a list has a truth value too, but is hardly meant as one.
      argument.integer = PyNumber_Check(given) ? PyObject_IsTrue(given) : -1;
      return argument.integer >= 0 || refuse(PyExc_TypeError, label, "a bool", given);
    case Kind::text:
      if (!PyUnicode_Check(given)) return refuse(PyExc_TypeError, label, "a str", given);
      return (argument.text = PyUnicode_AsUTF8AndSize(given, &argument.length));
    default:
      return read_integer(given, parameter, label, argument.integer);
  }
}

// A name that Python reserves, such as `in`, may also be given as `in_`.
int position_of(const Callable& callable, PyObject* keyword) {
  for (const char* format : {"%s", "%s_"}) {
    for (int i = 0; i < callable.first->count; ++i) {
      char name[sizeof callable.names[i] + 1];
      if (format[2]) std::snprintf(name, sizeof name, format, callable.names[i]);
      if (*callable.names[i] && !PyUnicode_CompareWithASCIIString(keyword, format[2] ? name : callable.names[i])) return i;
    }
  }
  return -1;
}

bool arrange(const Callable& callable, PyObject* const* given, Py_ssize_t count, PyObject* keywords, PyObject** arranged) {
  const int wanted = callable.first->count;
  if (count > wanted) {
    return PyErr_Format(PyExc_TypeError, "%s() takes %d arguments, but was given %zd", callable.name(), wanted, count);
  }
  for (int i = 0; i < wanted; ++i) arranged[i] = i < count ? given[i] : nullptr;
  for (Py_ssize_t k = 0; keywords && k < PyTuple_Size(keywords); ++k) {
    PyObject* keyword = PyTuple_GetItem(keywords, k);
    const int i = position_of(callable, keyword);
    if (i < 0) return PyErr_Format(PyExc_TypeError, "%s() has no argument %R", callable.name(), keyword);
    if (arranged[i]) return PyErr_Format(PyExc_TypeError, "%s was given twice", callable.labels[i]);
    arranged[i] = given[count + k];
  }
  return true;
}

}  // namespace
