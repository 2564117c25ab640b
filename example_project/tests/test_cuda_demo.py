import cuda_demo
import numpy as np
import pytest

rng = np.random.default_rng(0)


@pytest.fixture
def gpu():
    try:
        cuda_demo.sort([1.0])
    except cuda_demo.CudaError as error:
        if "CUDA cannot start" not in str(error):
            raise
        pytest.skip(f"needs a GPU: {str(error).splitlines()[0]}")


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (128, 128, 128), (130, 257, 67), (3, 0, 2), (0, 4, 5)]
)
def test_matmul(gpu, shape):
    a, b = rng.standard_normal(shape[:2]), rng.standard_normal(shape[1:])
    np.testing.assert_allclose(cuda_demo.matmul(a, b), a @ b, atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1), (7, 1000), (300, 31)])
def test_softmax(gpu, shape):
    x = (rng.standard_normal(shape) + 500).astype(np.float32)
    expected = np.exp(x - x.max(axis=1, keepdims=True))
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(cuda_demo.softmax(x), expected, rtol=1e-4)


@pytest.mark.parametrize("count", [0, 1, 1000, 1_000_003])
def test_sort_and_cumsum(gpu, count):
    x = rng.integers(-8, 8, 2 * count).astype(np.float32)[::2]  # not contiguous
    np.testing.assert_array_equal(cuda_demo.sort(x), np.sort(x))
    np.testing.assert_array_equal(cuda_demo.cumsum(x), np.cumsum(x))


def test_wrong_shapes_are_refused():
    with pytest.raises(ValueError, match="columns must equal"):
        cuda_demo.matmul(np.ones((2, 3)), np.ones((2, 3)))
    with pytest.raises(ValueError, match="expected a 1-D array"):
        cuda_demo.sort(np.ones((2, 3)))
    with pytest.raises(ValueError, match="must be on a CUDA GPU, but is on the CPU"):
        cuda_demo.softmax_(np.ones((2, 3), np.float32))
