// With -DPLAIN the math library and printf are gone, and what remains is each kernel's own.
#include <cassert>
#include <cstdio>

#ifdef PLAIN
#define sinf __sinf
#define cosf __cosf
#define tanf __tanf
#define sincosf __sincosf
#define j0f __cosf
#define printf(...)
#define NOINLINE __forceinline__
#else
#define NOINLINE __noinline__
#endif
#define KERNEL(name) extern "C" __global__ void name(float* p, long long* q, int n, double d)
#define T threadIdx.x
#define ARRAY float a[200]; a[0] = p[0]; for (int i = 1; i < n; ++i) a[i] = p[i] + a[i / 2]; a[1] = p[n]

KERNEL(floats) { p[T] = tanf(p[T]) + j0f(p[n]); }
KERNEL(unused_sine) { float s = sinf(p[T]); p[T] = n ? cosf(p[n]) : s; sinf(p[1]); }
KERNEL(conversion) { p[T] = d; }
KERNEL(before) { reinterpret_cast<double*>(q)[T] = q[T] * d; p[T] = cosf(p[T]); }
KERNEL(inside) { p[T] = sinf(q[T] * 1e-3); }
KERNEL(inside_by_a_parameter) { sincosf(q[T] * d, p, p + n); }
KERNEL(inside_by_pi) { p[T] = sinf(q[T] * 0x1.921fb54442d18p-64); }
KERNEL(after) { p[T] = static_cast<long long>(sinf(p[T])) * 1e-3; }

static __device__ NOINLINE float wave(float x) { return sinf(x); }
KERNEL(callee_and_generic_pointer) {
  __shared__ float tile[32];
  float* either = n ? tile : p;
  either[T] = wave(p[T]) + cosf(p[n]);
  p[n] = either[n];
}

KERNEL(prints_quotients) { printf("%d %f %lld %f", T, p[T] / p[n], q[T] / q[n], sqrtf(p[T])); p[T] = 1; }
KERNEL(array_and_sine) { ARRAY; p[T] = sinf(a[n]); }
static __device__ __forceinline__ void say(float x) { printf("%f %f", x, x); }
KERNEL(array_between_prints) { say(p[n]); ARRAY; printf("%d", n); assert(n); p[T] = a[n]; }

KERNEL(waits) { for (long long start = clock64(); clock64() - start < n;); }
KERNEL(stub) { printf("needs another arch than %d", n); __trap(); }
