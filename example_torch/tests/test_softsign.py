import pytest
import torch
from softsign import softsign


@pytest.fixture(params=["cpu", "cuda"])
def x(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.randn(3, 5, dtype=torch.double, device=request.param).t().requires_grad_()


def test_values(x):
    torch.testing.assert_close(softsign(x), torch.nn.functional.softsign(x))


def test_gradient(x):
    assert torch.autograd.gradcheck(softsign, (x,))


def test_registration(x):
    assert set(torch.library.opcheck(softsign, (x,)).values()) == {"SUCCESS"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_triton_kernel():
    from softsign.fused import gated_softsign

    x, gate = torch.randn(2, 64, 48, device="cuda")
    torch.testing.assert_close(gated_softsign(x, gate), torch.nn.functional.softsign(x) * gate)
