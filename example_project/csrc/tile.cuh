#pragma once

namespace demo {

constexpr int kSide = 16;               // a block is kSide x kSide threads
constexpr int kPatch = 8;               // each thread sums kPatch x kPatch results in registers
constexpr int kTile = kSide * kPatch;   // so a block covers kTile x kTile
constexpr int kDepth = 8;               // of the slices that pass through shared memory

using Slice = float[kDepth][kTile];
using Patch = float[kPatch][kPatch];

__device__ __forceinline__ void accumulate(Patch& sums, const Slice& a, const Slice& b, int y, int x) {
#pragma unroll
  for (int k = 0; k < kDepth; ++k) {
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
#pragma unroll
      for (int j = 0; j < kPatch; ++j) sums[i][j] += a[k][y + i * kSide] * b[k][x + j * kSide];
    }
  }
}

}  // namespace demo
