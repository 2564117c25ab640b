"""Templates, operators, bounds checks and tuning on a GPU."""

import glob
import sys

import pytest
from support import DATA

import cudabuild

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not glob.glob("/dev/nvidia[0-9]*"), reason="needs a GPU"),
]

SOURCE = r"""
#include <cuda/std/complex>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cudabuild/array.h>
using cudabuild::array;
using cudabuild::strided_array;

template <class T> __global__ void rows(strided_array<const T> x, array<T> y, float by) {
  for (int i = threadIdx.x; i < x.shape(-1); i += blockDim.x) y(blockIdx.x, i) = T(float(x(blockIdx.x, i)) * by);
}
template <class T> void scale(strided_array<const T> x, array<T> y, float by = 2) {
  rows<<<x.size() / x.shape(-1), 128, 0, cudabuild::stream()>>>(x, y, by);
}
using Complex = cuda::std::complex<float>;
__global__ void turning(array<Complex> x, Complex by) { x[threadIdx.x] *= by; }
void turn(array<Complex> x, Complex by) { turning<<<1, x.size(), 0, cudabuild::stream()>>>(x, by); }
"""
TYPES = {
    "float": torch.float32,
    "__half": torch.float16,
    "__nv_bfloat16": torch.bfloat16,
    "__nv_fp8_e4m3": torch.float8_e4m3fn,
    "__nv_fp8_e5m2": torch.float8_e5m2,
}


@pytest.fixture(scope="module")
def module():
    return cudabuild.load_inline(SOURCE, functions=[*(f"scale<{t}>" for t in TYPES), "turn"])


@pytest.fixture(scope="module")
def scale(module):
    return module.as_torch_op(
        "scale",
        "on_gpu::scale",
        outputs=lambda x, by: x.new_empty(x.shape),
        setup_context=lambda ctx, inputs, output: setattr(ctx, "by", inputs[1]),
        backward=lambda ctx, grad: (torch.ops.on_gpu.scale(grad, ctx.by), None),
    )


def test_each_type_at_any_rank(module, scale):
    for dtype in TYPES.values():
        x = torch.randn(5, 3, 200, device="cuda").to(dtype).transpose(0, 1)
        assert torch.equal(scale(x).float(), 2 * x.float())
    module.turn(z := torch.ones(2, 3, device="cuda", dtype=torch.complex64), 2j)
    assert z.sum() == 12j
    assert all(kernel.stack_bytes == 0 for kernel in module.__cudabuild__.kernels)


def test_the_operator_compiles_whole_and_replays_in_a_graph(module, scale):
    into = module.as_torch_op("scale", "on_gpu::scale_into")
    x = torch.randn(4, 64, device="cuda", requires_grad=True)
    for operator, args in [(scale, (x, 3.0)), (into, (x.detach(), torch.zeros_like(x)))]:
        assert set(torch.library.opcheck(operator, args).values()) == {"SUCCESS"}

    def model(x):
        into(x.detach(), y := torch.empty_like(x))
        return (scale(x.sin(), 3.0) + y).sum()

    for mode in ("default", "reduce-overhead"):
        compiled = torch.compile(model, fullgraph=True, mode=mode)
        for _ in range(3):
            torch.testing.assert_close(total := compiled(x), (3 * x.sin() + 2 * x).sum())
            torch.testing.assert_close(torch.autograd.grad(total, x)[0], 3 * x.cos())

    static, graph = torch.ones(4, 64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = scale(static, 5.0)
    static.fill_(2)
    graph.replay()
    assert result.unique().tolist() == [10]


def test_under_debug_a_kernel_stops_at_an_index_out_of_range(project):
    project.write("k.cu", SOURCE.replace("i < x.shape(-1)", "i <= x.shape(-1)"))
    code = (
        "import cudabuild, torch; m = cudabuild.load('m', 'k.cu', functions=['scale<float>'])\n"
        "try: m.scale(torch.ones(4, 8).cuda(), torch.ones(4, 8).cuda()); torch.cuda.synchronize()\n"
        "except RuntimeError: print('stopped')"
    )
    said = project.run(sys.executable, "-c", code, CUDABUILD_PROFILE="debug", saying="stopped")
    assert said.count("scale(): argument 'x': index 8 is out of range for 8 elements") == 1


def test_a_sweep_checks_and_restores_on_the_callers_stream():
    a, b = torch.randn(2, 512, 512, device="cuda")
    expected, c = a @ b, torch.zeros_like(a)
    # 128 needs too much shared memory, 64 with one row too many threads, and 24 does not divide.
    parameters = {"TILE": [16, 24, 64, 128], "ROWS": [1, 4], "BLOCKS": [1]}
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        check = lambda: torch.allclose(c, expected, atol=1e-3)  # noqa: E731
        tuned = cudabuild.tune(
            DATA / "matmul.cu", "matmul", parameters, args=(a, b, c), check=check
        )
    errors = {(v.config["TILE"], v.config["ROWS"]): v.error for v in tuned.variants}
    assert [key for key, error in errors.items() if not error] == [(16, 1), (16, 4), (64, 4)], (
        errors
    )
    assert errors[24, 1] == "it fails the check"
    assert "cudaErrorInvalid" in errors[64, 1] and "too much shared data" in errors[128, 4]
    assert not c.any()
    tuned.best.function(a, b, c)
    assert check()


def test_a_variant_that_breaks_cuda_says_so_for_the_rest(project):
    source = (
        "#include <cudabuild/array.h>\\n__global__ void k(float* x) { x[AT] = 1; }\\n"
        "void f(cudabuild::array<float> x) { k<<<1, 1, 0, cudabuild::stream()>>>(x.data()); }"
    )
    sweep = (
        f"cudabuild.tune('{source}', 'f', {{'AT': [0, 1 << 40, 1]}}, args=(torch.zeros(2).cuda(),))"
    )
    said = project.run(sys.executable, "-c", f"import cudabuild, torch; print({sweep})")
    assert " us " in said and "illegal memory access" in said and "not run" in said


def test_a_variant_on_another_stream_cannot_win():
    source = """#include <cudabuild/array.h>
        __global__ void k(float* x) { for (int i = 0; i < STEPS; ++i) x[0] = sinf(x[0]) + 1; }
        void f(cudabuild::array<float> x) {
          static cudaStream_t own;
          if (!own) cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking);
          const cudaStream_t streams[] = {cudabuild::stream(), nullptr, own};
          k<<<1, 1, 0, streams[STREAM]>>>(x.data());
        }"""
    x = torch.zeros(1, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        tuned = cudabuild.tune(source, "f", {"STREAM": [0, 1, 2], "STEPS": [1, 5000]}, args=(x,))
    named = [tuple(v.config.values()) for v in tuned.variants if "another stream" in str(v.error)]
    # A kernel on a private stream shows only if it outlasts the call.
    assert set(named) - {(2, 1)} == {(1, 1), (1, 5000), (2, 5000)}, tuned
    assert not tuned.variants[0].error and not tuned.variants[1].error


def test_a_compiled_cuda_graph_runs_the_code_that_was_registered_last():
    doubling = cudabuild.load_inline(
        SOURCE.replace("* by)", "* by * 2)"), functions=["scale<float>"]
    )
    single = cudabuild.load_inline(SOURCE, functions=["scale<float>"])
    compiled = torch.compile(lambda x: torch.ops.on_gpu.edited(x, 3.0) + 1, mode="reduce-overhead")
    for version, expected in ((single, 4), (doubling, 7)):
        version.as_torch_op("scale", "on_gpu::edited", outputs=lambda x, by: torch.empty_like(x))
        for _ in range(4):
            assert compiled(torch.ones(2, 8, device="cuda")).unique().tolist() == [expected]
