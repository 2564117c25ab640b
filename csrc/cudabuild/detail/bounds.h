// Under the debug profile, a view knows its argument's name and checks each index.
#pragma once

#include "layout.h"

#ifdef CUDABUILD_CHECK_BOUNDS
#include <cstdio>
#include <stdexcept>

// Such a view is larger, so code that was built without the checks must not link with it.
#define CUDABUILD_ABI __attribute__((abi_tag("checked")))

namespace cudabuild::detail {

class CUDABUILD_ABI Bounds {
 public:
  // A copy, since a kernel cannot read the host's memory.
  void set_label(const char* label) { std::snprintf(label_, sizeof label_, "%s", label); }

 protected:
  CUDABUILD_ANYWHERE void check_axis(int axis, int rank) const {
    if (axis < -rank || axis >= rank) stop("axis", axis, rank, "axes");
  }

  template <class Layout>
  CUDABUILD_ANYWHERE void check_indices(const int64_t* at, int count, const Layout& layout) const {
    int64_t leading = layout.size();
    for (int i = count - 1; i >= 0; --i) {
      const int64_t length = !i ? leading : count - i > layout.ndim() ? 1 : layout.shape(i - count);
      if (at[i] < 0 || at[i] >= length) stop("index", at[i], length, count > 1 ? "elements on that axis" : "elements");
      leading /= length;
    }
  }

 private:
  CUDABUILD_ANYWHERE void stop(const char* what, long long value, long long length, const char* unit) const {
#ifdef __CUDA_ARCH__
    // Thousands of threads may fail at once. Only the first one speaks, and the others wait for its trap.
    static unsigned failures;
    if (atomicAdd(&failures, 1)) {
      for (;;) atomicAdd(&failures, 0);
    }
    // printf reads its strings once the kernel has ended, when a thread's own memory is gone.
    static char label[sizeof label_];
    for (unsigned i = 0; i < sizeof label; ++i) label[i] = label_[i];
    printf("%s: %s %lld is out of range for %lld %s\n", label, what, value, length, unit);
    __assert_fail("the index is in range", __FILE__, __LINE__, label);
#else
    char text[sizeof label_ + 128];
    std::snprintf(text, sizeof text, "%s: %s %lld is out of range for %lld %s", label_, what, value, length, unit);
    throw std::out_of_range(text);
#endif
  }

  char label_[96] = "an array";
};

}  // namespace cudabuild::detail

#else
#define CUDABUILD_ABI

namespace cudabuild::detail {

class Bounds {
 public:
  void set_label(const char*) {}

 protected:
  CUDABUILD_ANYWHERE static void check_axis(int, int) {}
  template <class Layout>
  CUDABUILD_ANYWHERE static void check_indices(const int64_t*, int, const Layout&) {}
};

}  // namespace cudabuild::detail
#endif
