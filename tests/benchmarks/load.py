"""Time load_inline beside torch's and tvm-ffi's, on a GPU: python tests/benchmarks/load.py

Each load is a new process that has imported torch already. Its time includes the tool's import.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile

KERNEL = """
__global__ void scale_kernel(float* x, float by, int64_t n) {
  int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
  if (i < n) x[i] *= by * EDIT;
}
"""
TOOLS = {
    "cudabuild": """
import cudabuild
m = cudabuild.load_inline("#include <cudabuild/array.h>" + KERNEL + '''
void scale(cudabuild::array<float, 1> x, float by) {
  scale_kernel<<<(x.size() + 255) / 256, 256, 0, cudabuild::stream()>>>(x.data(), by, x.size());
}''', functions=["scale"])
""",
    "tvm-ffi": """
import tvm_ffi.cpp
m = tvm_ffi.cpp.load_inline(name="m", cuda_sources=KERNEL + '''
void scale(tvm::ffi::TensorView x, float by) {
  auto stream = static_cast<cudaStream_t>(TVMFFIEnvGetStream(x.device().device_type, x.device().device_id));
  scale_kernel<<<(x.size(0) + 255) / 256, 256, 0, stream>>>(static_cast<float*>(x.data_ptr()), by, x.size(0));
}''', functions=["scale"])
""",
    "torch": """
from torch.utils.cpp_extension import load_inline
m = load_inline("m", "void scale(at::Tensor x, float by);", "#include <c10/cuda/CUDAStream.h>" + KERNEL + '''
void scale(at::Tensor x, float by) {
  scale_kernel<<<(x.numel() + 255) / 256, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(x.data_ptr<float>(), by, x.numel());
}''', functions=["scale"])
""",
}
SCRIPT = """
import time, timeit, torch
KERNEL, x = {kernel!r}, torch.ones(1024, device="cuda")
started = time.perf_counter()
{tool}
seconds, scale = time.perf_counter() - started, m.scale
scale(x, 3.0)
assert x[0].item() == 3 * {edit}, "a stale module"
print(seconds, min(timeit.repeat(lambda: scale(x, 1.0), torch.cuda.synchronize, number=500, repeat=40)) / 500 * 1e6)
"""


def one_round(tool):
    with tempfile.TemporaryDirectory() as cache:
        places = dict.fromkeys(
            ("XDG_CACHE_HOME", "TORCH_EXTENSIONS_DIR", "TVM_FFI_CACHE_DIR"), cache
        )
        results = []
        for edit in (1, 1, 2):
            script = SCRIPT.format(
                kernel=KERNEL.replace("EDIT", str(edit)), tool=TOOLS[tool], edit=edit
            )
            done = subprocess.run(
                [sys.executable, "-c", script],
                env=os.environ | places,
                capture_output=True,
                text=True,
            )
            assert not done.returncode, done.stderr
            results.append(list(map(float, done.stdout.split()[-2:])))
    return [*(seconds for seconds, _ in results), results[1][1]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="torch's slow load runs once")
    runs = parser.parse_args().runs
    print(
        "| tool | first load | cached | after an edit | a call |\n| --- | --: | --: | --: | --: |"
    )
    for tool in TOOLS:
        rounds = [one_round(tool) for _ in range(1 if tool == "torch" else runs)]
        *loads, call = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {tool} | {' | '.join(f'{s:.3g} s' for s in loads)} | {call:.1f} µs |", flush=True)


if __name__ == "__main__":
    main()
