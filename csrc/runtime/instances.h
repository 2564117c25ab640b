// Chooses the instance of a template by the arrays of a call.
#pragma once

#include "arguments.h"

namespace {

void append(Ref& text, const char* separator, const char* more) {
  if (text) text.reset(PyUnicode_FromFormat("%U%s%s", static_cast<PyObject*>(text), PyUnicode_GetLength(text) ? separator : "", more));
}

// As in "(x: float32, y: float32)". Without `given`, it names the types that the function wants.
void append_types(Ref& text, const Callable& callable, const Function& function, const Argument* given) {
  Ref types(PyUnicode_FromString(""));
  for (int i = 0; i < function.count; ++i) {
    const Parameter& parameter = function.parameters[i];
    if (parameter.kind != Kind::array || (given && !given[i].array.is_taken())) continue;
    char entry[128];
    const Text type = name_of(given ? given[i].array.type() : parameter.array.type);
    std::snprintf(entry, sizeof entry, "%s%s%s", callable.names[i], *callable.names[i] ? ": " : "", type.text);
    append(types, ", ", entry);
  }
  const Ref whole(types ? PyUnicode_FromFormat("(%U)", static_cast<PyObject*>(types)) : nullptr);
  if (whole && text && !PyUnicode_Contains(text, whole)) append(text, " or ", PyUnicode_AsUTF8AndSize(whole, nullptr));
}

// Null, with a Python error, if none takes these types. One that fails in another way is still
// returned, and reading its arguments then gives the error.
const Function* choose_instance(const Callable& callable, Call& call, PyObject* const* arranged, Argument* arguments) {
  const int count = callable.first->count;
  for (int i = 0; i < count; ++i) {
    const Parameter& parameter = callable.first->parameters[i];
    if (parameter.kind != Kind::array || is_left_out(arranged[i], parameter)) continue;
    if (!arguments[i].array.take(call, arranged[i], parameter.array.writable, callable.labels[i])) return nullptr;
    if (arguments[i].array.misfit(parameter.array) == Misfit::no_array) return callable.first;
  }
  const Function *nearest = nullptr, *function = callable.first;
  for (int left = callable.instances; left; --left, function = function->next) {
    bool has_its_types = true, fits = true;
    for (int i = 0; i < count; ++i) {
      if (!arguments[i].array.is_taken()) continue;
      has_its_types &= arguments[i].array.type() == function->parameters[i].array.type;
      fits &= arguments[i].array.misfit(function->parameters[i].array) == Misfit::none;
    }
    if (fits) return function;
    if (has_its_types && !nearest) nearest = function;
  }
  if (nearest) return nearest;
  Ref wanted(PyUnicode_FromString("")), given(PyUnicode_FromString(""));
  function = callable.first;
  for (int left = callable.instances; left; --left, function = function->next) append_types(wanted, callable, *function, nullptr);
  append_types(given, callable, *callable.first, arguments);
  if (wanted && given) {
    PyErr_Format(PyExc_TypeError, "%s() takes %U, but was given %U", callable.name(), static_cast<PyObject*>(wanted),
                 static_cast<PyObject*>(given));
  }
  return nullptr;
}

// Two instances must take arrays in the same places, and differ in one of them.
bool can_be_told_apart(const Function& one, const Function& other) {
  bool differs = false;
  for (int i = 0; i < one.count && one.count == other.count; ++i) {
    const Parameter &a = one.parameters[i], &b = other.parameters[i];
    if ((a.kind == Kind::array) != (b.kind == Kind::array) || a.array.writable != b.array.writable) return false;
    differs |= !(a.array.type == b.array.type) || a.array.on_host != b.array.on_host || a.array.rank != b.array.rank ||
               a.array.strided != b.array.strided;
  }
  return differs;
}

}  // namespace
