#include "heavy.cuh"
__global__ void TIGHT single(float* p, int n) { heavy<40>(p, n); }
