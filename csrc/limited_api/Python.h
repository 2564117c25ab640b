// From 3.12 on, None, True, False and NotImplemented are immortal, and these macros take no
// reference to them, whatever Py_LIMITED_API says. An older Python would then free them, and abort.
#pragma GCC system_header  // or -pedantic warns of the next line
#include_next <Python.h>

#if defined(Py_LIMITED_API) && Py_LIMITED_API + 0 < 0x030C0000
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#define Py_RETURN_NONE return Py_IncRef(Py_None), Py_None
#define Py_RETURN_TRUE return Py_IncRef(Py_True), Py_True
#define Py_RETURN_FALSE return Py_IncRef(Py_False), Py_False
#define Py_RETURN_NOTIMPLEMENTED return Py_IncRef(Py_NotImplemented), Py_NotImplemented
#endif
