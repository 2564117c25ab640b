__device__ void callee(float* p, int n);
__global__ void __launch_bounds__(128) caller(float* p, int n) { callee(p, n); }
