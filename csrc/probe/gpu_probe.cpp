// Prints what the NVIDIA driver says of itself and its GPUs, one "key value" line a fact.
// It needs no CUDA header or library to build, and prints nothing where there is no driver.
#include <dlfcn.h>
#include <stdio.h>

namespace {

constexpr int kCapabilityMajor = 75;  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
constexpr int kCapabilityMinor = 76;
constexpr int kNotFound = 500;  // CUDA_ERROR_NOT_FOUND

template <class... Args>
int call(void* library, const char* name, Args... args) {
  auto function = reinterpret_cast<int (*)(Args...)>(dlsym(library, name));
  return function ? function(args...) : kNotFound;
}

void print_driver_version() {
  char version[96] = "";
  void* nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (nvml && call(nvml, "nvmlInit_v2") == 0 &&
      call(nvml, "nvmlSystemGetDriverVersion", version, unsigned{sizeof version}) == 0) {
    printf("driver %s\n", version);
  }
}

}  // namespace

int main() {
  void* cuda = dlopen("libcuda.so.1", RTLD_NOW);
  if (!cuda) return 0;
  int version = 0;
  if (call(cuda, "cuDriverGetVersion", &version) == 0) {
    printf("cuda %d.%d\n", version / 1000, version % 1000 / 10);
  }
  print_driver_version();
  if (int error = call(cuda, "cuInit", 0u)) {
    const char* name = "an unknown error";
    call(cuda, "cuGetErrorName", error, &name);
    printf("error %d %s\n", error, name ? name : "an unknown error");
    return 0;
  }
  int count = 0;
  call(cuda, "cuDeviceGetCount", &count);
  for (int index = 0; index < count; ++index) {
    int device = 0, major = 0, minor = 0;
    char name[256] = "";
    call(cuda, "cuDeviceGet", &device, index);
    call(cuda, "cuDeviceGetName", name, int{sizeof name}, device);
    call(cuda, "cuDeviceGetAttribute", &major, kCapabilityMajor, device);
    call(cuda, "cuDeviceGetAttribute", &minor, kCapabilityMinor, device);
    printf("gpu %d %s\n", major * 10 + minor, name);
  }
}
