#include "heavy.cuh"
__global__ void TIGHT k(float* p, int n) { heavy<LIVE>(p, n); }
