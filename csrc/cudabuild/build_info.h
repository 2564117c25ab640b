// What this module was built for. Needs neither CUDA's headers nor Python's.
#pragma once

#if __has_include(<cudabuild_config.h>)
#include <cudabuild_config.h>
#else  // a target that cudabuild does not build
#define CUDABUILD_BUILT_TOOLKIT "unknown"
#define CUDABUILD_BUILT_ARCHS "unknown"
#define CUDABUILD_BUILT_PROFILE "unknown"
#define CUDABUILD_BUILT_REQUIRES_DRIVER ""
#define CUDABUILD_DRIVER_FITS(v) ((v) >= 0)
#endif

// Hidden, so that two modules in one process never share one's definitions.
#pragma GCC visibility push(hidden)
namespace cudabuild {

struct BuildInfo {
  const char* toolkit;          // "13.0.88"
  const char* archs;            // "80 90+PTX"
  const char* profile;          // "release", "lineinfo" or "debug"
  const char* requires_driver;  // ">=580", or ""
};

constexpr BuildInfo build_info() {
  return {CUDABUILD_BUILT_TOOLKIT, CUDABUILD_BUILT_ARCHS, CUDABUILD_BUILT_PROFILE,
          CUDABUILD_BUILT_REQUIRES_DRIVER};
}

}  // namespace cudabuild
#pragma GCC visibility pop
