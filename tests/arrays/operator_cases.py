"""Run by test_functions.py in a Python that has torch: operator_cases.py MODULE_FILE."""

import importlib.util
import re
import sys

import torch

sys.modules["cudabuild"] = None  # a module must not need it
spec = importlib.util.spec_from_file_location("kit", sys.argv[1])
kit = importlib.util.module_from_spec(spec)


def refuses(call, message):
    try:
        call()
    except (RuntimeError, TypeError, ValueError) as error:
        assert re.search(message, str(error)), error
    else:
        raise AssertionError(f"nothing was refused with {message!r}")


def remember(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])
    ctx.by = inputs[1]


def gradient(ctx, low, high):
    return low * ctx.by + 2 * ctx.saved_tensors[0] * high


def two_like(x, *_):
    return torch.empty_like(x), torch.empty_like(x)


into = kit.as_torch_op("scale", "demo::scale_into")
scale = kit.as_torch_op("scale", "demo::scale", outputs=lambda x, by: torch.empty_like(x))
split = kit.as_torch_op(
    "split", "demo::split", outputs=two_like, backward=gradient, setup_context=remember
)
gather = kit.as_torch_op("gather", "demo::gather", outputs=lambda x, p, _: x.new_empty(len(p)))
assert [str(op._schema) for op in (into, split, gather)] == [
    "demo::scale_into(Tensor x, Tensor(a1!) y, float? by=None) -> ()",
    "demo::split(Tensor in_, float by=0.25, Tensor? bias=None) -> (Tensor, Tensor)",
    "demo::gather(Tensor x, SymInt[] picks, SymInt[] shifts) -> Tensor",
], [str(op._schema) for op in (into, split, gather)]

x = torch.randn(3, 4, dtype=torch.double).t()
leaf, out = x.clone().requires_grad_(), torch.zeros_like(x)
into(x, out)
assert torch.equal(out, 2 * x) and torch.equal(scale(x.half(), by=4), 4 * x.half())
assert torch.equal(split(x, bias=x)[0], x * 0.25 + x)
assert torch.autograd.gradcheck(split, (leaf, 3.0))
for operator, args in [
    (into, (x, out, 3.0)),
    (scale, (x.float(),)),
    (split, (leaf,)),
    (gather, (x[0], [2, 0], [0, 1])),
]:
    assert set(torch.library.opcheck(operator, args).values()) == {"SUCCESS"}


def model(x):
    buffer = torch.empty_like(x)
    into(x.detach(), buffer, 3.0)
    low, high = split(x, 0.5)
    return (low + high + buffer).sum()


compiled = torch.compile(model, fullgraph=True, backend="aot_eager", dynamic=True)
torch.testing.assert_close(compiled(leaf), (3.5 * x + x * x).sum())
torch.testing.assert_close(torch.autograd.grad(compiled(leaf), leaf)[0], 0.5 + 2 * x)
with torch.inference_mode():
    assert torch.equal(scale(x), 2 * x)

for fp8 in (torch.tensor([1.5]).to(dtype) for dtype in (torch.float8_e4m3fn, torch.float8_e5m2)):
    if torch.__version__ < "2.7":
        refuses(lambda fp8=fp8: kit.first_byte(fp8), "float8 types are not supported")
    else:
        assert kit.first_byte(fp8) == 1.5

# No gradient is lost in silence.
refuses(lambda: scale(leaf).sum().backward(), "has no backward")
refuses(lambda: into(leaf, out), "writes in place")
with torch.autograd.forward_ad.dual_level():
    refuses(lambda: split(torch.autograd.forward_ad.make_dual(x, x)), "jvp")
saved = (leaf * out).sum()
into(x, out)
refuses(saved.backward, "modified by an inplace operation")

refuses(lambda: kit.as_torch_op("at", "demo::at"), "make it return void")
refuses(lambda: kit.as_torch_op("nope", "demo::nope"), "has no function")
refuses(lambda: kit.as_torch_op("scale", "scale"), "mylib::scale")
refuses(lambda: kit.as_torch_op("scale", "demo::scale"), "is registered as")
# As in a notebook's second run of a cell.
assert kit.as_torch_op("scale", "demo::scale", outputs=lambda x, by: x.new_zeros(12)) is scale
assert scale(x).shape == (12,)
print("all hold")
