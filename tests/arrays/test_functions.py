"""Templates, ranks, signatures and the GIL, on host arrays."""

import inspect
import sys
import threading
import time

import numpy as np
import pytest
from support import DATA
from support.cmake import HEAD, build, configure
from support.pytorch import python_with_the_oldest_torch, with_torch

import cudabuild

SOURCE = (DATA / "functions.cpp").read_text()
FUNCTIONS = [
    *("scale<float>", "scale<double>", "scale<__half>", "scale<std::complex<float>>"),
    *("first_byte<__nv_fp8_e4m3>", "first_byte<__nv_fp8_e5m2>"),
    *("at", "rows", "lengths", "ops::mix", "nap", "small=tile<8>", "large=tile<64>", "made_by_macro"),
    *("split<float>", "split<double>", "gather", "add", "bump", "seeded", "sized", "mixed"),
]  # fmt: skip


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("functions")))
        return cudabuild.load_inline(SOURCE, name="kit", functions=FUNCTIONS, archs=["80"])


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8"])
@pytest.mark.parametrize("shape", [(), (6,), (2, 1, 3), (1,) * 15 + (2,), (0, 3)])
def test_the_arrays_choose_the_instance_at_any_rank(module, dtype, shape):
    x = np.arange(np.prod(shape), dtype="f").reshape(shape).astype(dtype)
    y, by = np.zeros_like(x), 3j if dtype == "c8" else 3
    module.scale(x, y, by)
    np.testing.assert_array_equal(y, x * by)


@pytest.mark.parametrize(
    ("x", "y", "error", "message"),
    [
        (np.ones(2, "i4"), np.ones(2, "f4"), TypeError,
         r"scale\(\) takes \(x: float32, y: float32\) or \(x: float64, y: float64\) or "
         r"\(x: float16, y: float16\) or \(x: complex64, y: complex64\), but was given \(x: int32, y: float32\)"),
        (np.ones(4)[::2], np.ones(2), ValueError, "'x' must be contiguous"),
        ([1.0], np.ones(1), TypeError, "'x' must be an array"),
        (np.ones((1,) * 17), np.ones(1), ValueError, "'x' must have at most 16 axes"),
    ],
)  # fmt: skip
def test_a_call_that_no_instance_takes_says_why(module, x, y, error, message):
    with pytest.raises(error, match=message):
        module.scale(x, y)


def test_indices_and_lengths_of_any_rank_equal_numpys(module):
    x = np.arange(120.0).reshape(2, 3, 4, 5).transpose(2, 0, 3, 1)[:, :, ::-1]
    flat = x.reshape(-1, 3)
    assert [module.at(x, r, c) for r in range(len(flat)) for c in range(3)] == flat.ravel().tolist()
    assert module.rows(x) == len(flat)
    for axis in range(-4, 4):
        assert module.lengths(x, axis) == f"4 {x.shape[axis]} {x.strides[axis] // 8}"


def test_sequences_of_integers(module):
    x, out = np.arange(10.0), np.zeros(2)
    module.gather(x, out, (7, np.int8(3)), range(2))
    assert out.tolist() == [7, 4]
    for picks, shifts, message in [
        ("12", [0, 0], "'picks' must be a sequence of integers"),
        ([1.5, 2], [0, 0], "each item of .* 'picks' must be an integer"),
        ([1, 2], [2**31, 0], "'shifts' must be in the range of int32"),
        ([1, 2], [0], "'shifts' must have 2 items"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            module.gather(x, out, picks, shifts)


def test_signatures_defaults_and_docstrings(module):
    shown = {
        name: str(inspect.signature(getattr(module, name)))
        for name in ("scale", "mix", "made_by_macro")
    }
    assert shown == {
        "scale": "(x, y, by=Ellipsis)",
        "mix": "(in_, weight=0.5, shift=Ellipsis, word='a b', extra=None)",
        "made_by_macro": "(arg1, /)",
    }
    assert module.mix.__doc__ == 'Says "??/" and \\ as text,\nin two lines: é.'
    assert (
        module.mix(1)
        == module.mix(**{"in": 1})
        == module.mix(in_=1, shift=...)
        == "1 0.5 4 a b none"
    )
    assert module.mix(2, word="c", extra=7) == "2 0.5 4 c 7"
    module.scale(np.ones(1), y := np.zeros(1))
    assert (y[0], module.small(), module.large(), module.made_by_macro(3)) == (2, 8, 64, 4)


def test_another_thread_runs_during_a_call(module):
    flag = np.zeros(1, "i4")
    waiting = threading.Thread(target=module.nap, args=(flag,))
    waiting.start()
    while not flag[0]:
        time.sleep(0.001)
    # With the GIL held, this line would run only once the function has given up.
    assert flag[0] == 1
    flag[0] = 2
    waiting.join()


def test_operators_on_host_tensors(module, project):
    cases, cache = DATA.parent / "arrays/operator_cases.py", project.root / "inductor"
    with_torch(project).run(
        sys.executable, cases, module.__file__, saying="all hold", TORCHINDUCTOR_CACHE_DIR=cache
    )


@pytest.mark.slow
def test_operators_under_the_oldest_torch(module, project):
    cases = DATA.parent / "arrays/operator_cases.py"
    project.run(python_with_the_oldest_torch(project), cases, module.__file__, saying="all hold")


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        (["scale"], r"(?s)is a template.*scale<float>"),
        (["scale<float"], "is not a name"),
        (['scale<float>); abort("'], "is not a name"),
        (["at", "at=rows"], "would both be called at"),
    ],
)
def test_a_wrong_entry_is_refused_before_any_compile(project, functions, message):
    with pytest.raises(cudabuild.CudabuildError, match=message):
        cudabuild.load_inline(SOURCE, functions=functions)


def test_instances_that_no_array_tells_apart_need_names(project):
    source = "template <int N> int tile() { return N; }"
    with pytest.raises(ImportError, match="tile_small=tile<32>"):
        cudabuild.load_inline(source, functions=["tile<8>", "tile<64>"], archs=["80"])


SMALL = """
    #include <cudabuild/array.h>
    // Writes one value.
    template <class T> int put(cudabuild::host_array<T> table, int row, int column, T value = 1) {
      return table(row, column) = value;
    }
    __global__ void k(cudabuild::strided_array<float> x) { x(1, 2) = x[x.shape(-1)]; }
"""
USE = """
    import numpy as np
    from pkg._core import put
    total: int = put(np.zeros((2, 3)), 1, 2) + put(np.zeros((2, 3), "i4"), 0, 0, value=2)
    print(total)
    try:
        put(np.zeros((2, 3)), 0, 3)
    except IndexError as error:
        print(error)
"""


@pytest.mark.parametrize("route", ["setuptools", "cmake"])
def test_a_package_has_a_stub_and_under_debug_checks_its_indices(project, route):
    project.write("k.cu", SMALL)
    project.write("use.py", USE)
    project.env["CUDABUILD_PROFILE"] = "debug"
    project.package(extension='functions = ["put<double>", "put<int>"]')
    if route == "setuptools":
        project.build_ext()
    else:
        project.settings('archs = ["80"]')
        module = "cudabuild_add_module(_core k.cu FUNCTIONS put<double> put<int>)"
        script = f"{HEAD}cudabuild_enable_cuda()\n{module}\ninstall(TARGETS _core DESTINATION pkg)"
        project.write("CMakeLists.txt", script)
        configure(project)
        build(project)
        project.run("cmake", "--install", "out", "--prefix", project.root)
    said = "3\nput(): argument 'table': index 3 is out of range for 3 elements on that axis\n"
    assert project.run(sys.executable, "use.py") == said
    stub = (project.root / "pkg/_core.pyi").read_text()
    compile(stub, "_core.pyi", "exec")
    assert (
        "def put(table: _Array, row: int, column: int, value: float | int = 1) -> int:\n"
        '    """Writes one value."""'
    ) in stub


def test_a_view_of_any_rank_costs_a_kernel_no_stack(project):
    kernel = "x(blockIdx.x, threadIdx.x) = y[x.shape(n)] + y.stride(n) + x.stride(0) + y(n, n);"
    arrays = "cudabuild::array<float> x, cudabuild::strided_array<float> y, int n"
    project.write(
        "k.cu", f"#include <cudabuild/array.h>\n__global__ void k({arrays}) {{ {kernel} }}"
    )
    ((_, _, _, stack, *_),) = project.plain_figures(
        "k.cu", "-arch=sm_80", f"-I{DATA.parents[1]}/csrc"
    )
    assert stack == 0
