// The Python side of `functions`. It keeps to the stable ABI of Python 3.10.
#include "instances.h"
#include "overlap.h"

#include <unistd.h>

#include <new>
#include <stdexcept>

namespace {

// In the order of their definitions, which keeps the instances of a template together.
const Function* first_function = nullptr;
const Function** end_of_functions = &first_function;
thread_local bool has_launched = false;

// Asking would start CUDA for a function that never used it, or fail on a machine that has none.
cudaError_t error_of_the_call(const Call& call) {
  if (call.device() >= 0 || has_launched) return cudaGetLastError();
  const cudaError_t code = Driver::loaded() ? cudaGetLastError() : cudaSuccess;
  return code == cudaErrorNoDevice || code == cudaErrorInsufficientDriver || code == cudaErrorInitializationError ? cudaSuccess : code;
}

PyObject* run(Call& call, const Function& function, Argument* arguments) {
  PyObject* kind = PyExc_RuntimeError;
  const char* name = function.words.name;
  try {
    has_launched = false;
    PyObject* result = function.call(arguments);
    const cudaError_t code = error_of_the_call(call);
    if (!code) return result;
    Py_XDECREF(result);
    return PyErr_Format(kind, "%s(): %s (%s)", name, cudaGetErrorName(code), cudaGetErrorString(code));
  } catch (const std::exception& error) {
    if (dynamic_cast<const std::invalid_argument*>(&error) || dynamic_cast<const std::domain_error*>(&error)) kind = PyExc_ValueError;
    if (dynamic_cast<const std::out_of_range*>(&error)) kind = PyExc_IndexError;
    if (dynamic_cast<const std::bad_alloc*>(&error)) kind = PyExc_MemoryError;
    PyErr_Format(kind, "%s", error.what());
  } catch (...) {
    PyErr_Format(kind, "%s() threw something that is no std::exception", name);
  }
  error_of_the_call(call);  // or the next call would get the blame
  return nullptr;
}

template <bool Returns>
PyObject* run_as_operator(Call& call, const Function& function, Argument* arguments) {
  return require_apart(function, arguments, Returns) ? run(call, function, arguments) : nullptr;
}

// For an operator that passes copies of its arrays to the function.
PyObject* check_originals(PyObject* self, PyObject* const* given, Py_ssize_t count, PyObject*) {
  const Callable& callable = *static_cast<Callable*>(PyCapsule_GetPointer(self, nullptr));
  Call call(this_thread());
  Argument arguments[kMostParameters];
  for (int i = 0; i < count && i < callable.first->count; ++i) {
    const Parameter& parameter = callable.first->parameters[i];
    if (parameter.kind != Kind::array || is_left_out(given[i], parameter)) continue;
    if (!arguments[i].array.take(call, given[i], false, callable.labels[i])) return nullptr;
  }
  return require_apart(*callable.first, arguments, false) ? none_result() : nullptr;
}

// For cudabuild.tune: the GPU and stream of this call, and the memory that it would write.
PyObject* footprint(Call& call, const Function& function, Argument* arguments) {
  const Ref written(PyList_New(0));
  for (int i = 0; written && i < function.count; ++i) {
    const Wanted& wanted = function.parameters[i].array;
    if (!arguments[i].array.is_taken() || !wanted.writable) continue;
    const Borrowed::Span span = arguments[i].array.span();
    const Ref entry(Py_BuildValue("(NLi)", PyLong_FromVoidPtr(span.start), span.bytes, wanted.on_host));
    if (!entry || PyList_Append(written, entry)) return nullptr;
  }
  return Py_BuildValue("(iNO)", call.device(), PyLong_FromVoidPtr(call.stream()), static_cast<PyObject*>(written));
}

using Action = PyObject* (*)(Call&, const Function&, Argument*);

template <int Room>
PyObject* convert_and(Action action, const Callable& callable, PyObject* const* arranged) {
  Call call(this_thread());
  Argument arguments[Room];
  const Function* function = callable.instances > 1 ? choose_instance(callable, call, arranged, arguments) : callable.first;
  for (int i = 0; function && i < function->count; ++i) {
    if (!read(call, arranged[i], function->parameters[i], callable.labels[i], arguments[i])) return nullptr;
  }
  return function ? action(call, *function, arguments) : nullptr;
}

template <Action action>
PyObject* call(PyObject* self, PyObject* const* given, Py_ssize_t count, PyObject* keywords) {
  const Callable& callable = *static_cast<Callable*>(PyCapsule_GetPointer(self, nullptr));
  PyObject* arranged[kMostParameters];
  if (!arrange(callable, given, count, keywords, arranged)) return nullptr;
  constexpr int kFew = 6;
  return callable.first->count <= kFew ? convert_and<kFew>(action, callable, arranged) : convert_and<kMostParameters>(action, callable, arranged);
}

template <class Pointer>
PyMethodDef fast_method(const char* name, Pointer function, const char* doc) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function)), METH_FASTCALL | METH_KEYWORDS, doc};
}

// The text may not have shown the parameters, or may have shown others than the compiler saw.
bool has_names(const Function& function) {
  int listed = *function.words.parameters != 0;
  for (const char* c = function.words.parameters; *c; ++c) listed += *c == ',';
  return listed == function.count && *function.words.signature;
}

// Python takes the signature from the head of the docstring.
const char* docstring_of(const Function& function) {
  Ref signature(PyUnicode_FromString(has_names(function) ? function.words.signature : ""));
  for (int i = 0; !has_names(function) && i < function.count; ++i) {
    char name[24];
    std::snprintf(name, sizeof name, "arg%d%s", i + 1, i + 1 == function.count ? ", /" : "");
    append(signature, ", ", name);
  }
  const char* format = has_names(function) ? "%s%U\n--\n\n%s" : "%s(%U)\n--\n\n%s";
  PyObject* whole = signature ? PyUnicode_FromFormat(format, function.words.name, static_cast<PyObject*>(signature), function.words.comment) : nullptr;
  return whole ? PyUnicode_AsUTF8AndSize(whole, nullptr) : nullptr;
}

// It lives as long as the process, as the module's code does. Null, with an error, on failure.
Callable* gather(const Function& first) {
  const char* name = first.words.name;
  auto* callable = new Callable{&first, 0, fast_method(name, call<run>, docstring_of(first)), {}, {}};
  for (const Function* each = &first; each && !std::strcmp(each->words.name, name); each = each->next, ++callable->instances) {
    for (const Function* earlier = &first; earlier != each; earlier = earlier->next) {
      if (can_be_told_apart(*earlier, *each)) continue;
      PyErr_Format(PyExc_ImportError,
                   "the types of their arrays do not tell the instances of %s apart\n"
                   "  fix: give each a name of its own in functions, as in \"%s_small=%s<32>\"", name, name, name);
      return nullptr;
    }
  }
  const char* names = has_names(first) ? first.words.parameters : "";
  for (int i = 0; i < first.count; ++i) {
    const int length = std::strcspn(names, ",");
    std::snprintf(callable->names[i], sizeof callable->names[i], "%.*s", length, names);
    if (length) std::snprintf(callable->labels[i], sizeof callable->labels[i], "%.80s(): argument '%.*s'", name, length, names);
    else std::snprintf(callable->labels[i], sizeof callable->labels[i], "%.80s(): argument %d", name, i + 1);
    names += length + (names[length] == ',');
  }
  return callable;
}

// For operators.py: whether it has a result, and the fields of each Parameter.
PyObject* describe(const Callable& callable) {
  const char* const kinds[] = {"bool", "SymInt", "SymInt", "float", "complex", "str", "Tensor"};
  const Function& first = *callable.first;
  const Ref parameters(PyList_New(0));
  for (int i = 0; parameters && i < first.count; ++i) {
    const Parameter& parameter = first.parameters[i];
    bool takes_gaps = true;
    const Function* each = &first;
    for (int left = callable.instances; left; --left, each = each->next) takes_gaps &= each->parameters[i].array.strided;
    // torch's integers are signed, and only a Scalar holds the upper half of uint64_t.
    const char* kind = first.words.uint64s >> i & 1 ? "Scalar" : kinds[static_cast<int>(parameter.kind)];
    const Ref entry(Py_BuildValue("(siiii)", kind, parameter.length != kNoSequence, parameter.is_optional, parameter.array.writable, takes_gaps));
    if (!entry || PyList_Append(parameters, entry)) return nullptr;
  }
  return Py_BuildValue("(iO)", first.has_result, static_cast<PyObject*>(parameters));
}

PyObject* as_torch_op(PyObject* module, PyObject* arguments, PyObject* keywords) {
  // The raw string starts inside the file's docstring, so this opens that again.
  const char* source = "\"\"\""
#include "operators.py"
      ;
  static PyObject* globals = nullptr;
  if (!globals && !(globals = run_embedded(source, "<cudabuild operators>"))) return nullptr;
  const Ref bound = call_python(PyDict_GetItemString(globals, "for_module"), module);
  return bound ? PyObject_Call(bound, arguments, keywords) : nullptr;
}

PyMethodDef module_methods[] = {
    {"as_torch_op", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(as_torch_op)), METH_VARARGS | METH_KEYWORDS,
     "as_torch_op($module, function, name, *, outputs=None, backward=None, setup_context=None)\n--\n\n"
     "Register one of this module's functions as the PyTorch operator `namespace::name`, and return it."},
    {}};

// Adds the callable to the module, and what our own Python code needs of it to `details`.
bool add(PyObject* module, PyObject* details, Callable& callable) {
  static PyMethodDef others[] = {
      fast_method("footprint", call<footprint>, nullptr), fast_method("in_place", call<run_as_operator<false>>, nullptr),
      fast_method("returning", call<run_as_operator<true>>, nullptr), fast_method("check_originals", check_originals, nullptr)};
  const Ref self(PyCapsule_New(&callable, nullptr, nullptr)), module_name(PyModule_GetNameObject(module));
  const Ref function(self && module_name ? PyCFunction_NewEx(&callable.definition, self, module_name) : nullptr);
  const auto other = [&](int index) { return PyCFunction_NewEx(others + index, self, nullptr); };
  const Ref entry(function ? Py_BuildValue("(NNNNN)", describe(callable), other(0), other(1), other(2), other(3)) : nullptr);
  return entry && !PyDict_SetItemString(details, callable.name(), entry) && !PyModule_AddObjectRef(module, callable.name(), function);
}

}  // namespace

// The link sends each <<<>>> through here.
extern "C" unsigned __real___cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t);
extern "C" CUDABUILD_LOCAL unsigned __wrap___cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  has_launched = true;
  return __real___cudaPushCallConfiguration(grid, block, shared, stream);
}

namespace cudabuild::detail {

Function::Function(Words words, int count, const Parameter* parameters, bool has_result, PyObject* (*call)(Argument*))
    : words(words), count(count), parameters(parameters), has_result(has_result), call(call), next(nullptr) {
  *std::exchange(end_of_functions, &next) = this;
}

PyObject* make_module(const char* name) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, name, nullptr, -1, module_methods, nullptr, nullptr, nullptr, nullptr};
  Ref module(PyModule_Create(&definition));
  const Ref details(PyDict_New());
  if (!module || PyModule_AddObjectRef(module, "_cudabuild_functions", details)) return nullptr;
  for (const Function* function = first_function; function;) {
    Callable* callable = gather(*function);
    if (!callable || !add(module, details, *callable)) return nullptr;
    for (int left = callable->instances; left; --left) function = function->next;
  }
  return module.release();
}

// While Python exits, it ends a daemon thread here. Unwinding would free arrays without the GIL.
void take_the_gil_back(_ts* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    for (;;) pause();
  }
}

PyObject* none_result() { return Py_IncRef(Py_None), Py_None; }  // Py_RETURN_NONE depends on the Python that builds
PyObject* bool_result(bool value) { return PyBool_FromLong(value); }
PyObject* integer_result(long long value) { return PyLong_FromLongLong(value); }
PyObject* natural_result(unsigned long long value) { return PyLong_FromUnsignedLongLong(value); }
PyObject* real_result(double value) { return PyFloat_FromDouble(value); }
PyObject* complex_result(double real, double imaginary) { return PyComplex_FromDoubles(real, imaginary); }
PyObject* text_result(const char* text, size_t length) { return PyUnicode_DecodeUTF8(text, length, "replace"); }

}  // namespace cudabuild::detail
