"""Run by test_functions.py in a Python that has torch: operator_cases.py MODULE_FILE."""

import contextlib
import functools
import importlib.util
import random
import re
import sys

import torch
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.flop_counter import FlopCounterMode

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


# Nor the second derivative, where a backward calls a plain function.
def opaque_gradient(ctx, grad):
    kit.add(ctx.saved_tensors[0], twice := torch.zeros_like(grad))
    return grad * 2 * twice, None


def keep_the_input(*, output, inputs, ctx):
    ctx.save_for_backward(inputs[0])


like = lambda x, by: torch.empty_like(x)  # noqa: E731
opaque = kit.as_torch_op(
    "scale", "demo::opaque", outputs=like, backward=opaque_gradient, setup_context=keep_the_input
)
(first,) = torch.autograd.grad(opaque(leaf).sum(), leaf, create_graph=True)
assert torch.equal(first, 2 * x)
refuses(lambda: torch.autograd.grad(first.sum() + leaf.sum(), leaf), "no second derivative")
assert torch.autograd.gradgradcheck(split, (leaf, 3.0))

# Written memory is new, or apart from all else, or the very array that is read.
add, bump = kit.as_torch_op("add", "demo::add"), kit.as_torch_op("bump", "demo::bump")
aliasing = kit.as_torch_op("scale", "demo::aliasing", outputs=lambda x, by: x.double())
twins = kit.as_torch_op("split", "demo::twins", outputs=lambda x, *_: (torch.empty_like(x),) * 2)
refuses(lambda: aliasing(x), "shares memory")
refuses(lambda: twins(x), "shares memory")
refuses(lambda: bump(out[:, 1:], out[:, :-1]), "shares memory")
for both in (torch.zeros(2).double(), torch.zeros(4).double()[::2]):
    bump(both, both[:])
    kit.as_torch_op("mixed", "demo::mixed")(both, both)
    assert both.tolist() == [22, 22]
reusing = kit.as_torch_op("scale", "demo::reusing", outputs=lambda x, by: memory[:3])
memory = torch.zeros(99, dtype=torch.double)
refuses(lambda: reusing(x[0]) + reusing(x[1]), "an earlier result")
chance, outcomes = random.Random(0), set()
for _ in range(500):
    shape = chance.choices([1, 2, 3], k=chance.randint(1, 3))
    views = [
        (shape, chance.choices([0, 1, 2, 3, 6, 9], k=len(shape)), chance.randrange(4)) for _ in "xy"
    ]
    read, written = (torch.arange(99).as_strided(*view).flatten().tolist() for view in views)
    is_sound = len(set(written)) == len(written) and (
        read == written or set(read).isdisjoint(written)
    )
    call = functools.partial(add, *(memory.as_strided(*view) for view in views))
    call() if is_sound else refuses(call, "shares? memory")
    outcomes.add(is_sound)
assert outcomes == {True, False}

# A write below a mode or to a subclass raises the version too.
for mode, wrap in [
    (FlopCounterMode(display=False), lambda t: t),
    (contextlib.nullcontext(), lambda t: TwoTensor(t, t.clone())),
]:
    weight, written = wrap(x.clone()).requires_grad_(), wrap(x.clone())
    saved = (weight * written).sum()
    with mode:
        into(wrap(x), written)
    refuses(saved.backward, "modified by an inplace operation")

seeded, one = kit.as_torch_op("seeded", "demo::seeded"), torch.zeros(1).double()
for seed in [(), (7 << 32,), (2**63 + (5 << 32),)][: 3 if torch.__version__ >= "2.9" else 2]:
    seeded(one, *seed)
    assert one.item() == (seed[0] if seed else 2**64 - 1) >> 32
refuses(lambda: seeded(one, -1), "range of uint64")
# A size may be any kind of integer, and a default has the value that C++ gives it.
kit.as_torch_op("sized", "demo::sized")(four := torch.zeros(4).double(), torch.tensor([1, 3]).max())
assert four.tolist() == [3, 2**32 - 1, 2.0**64, torch.tensor(0.1).item()]

if hasattr(torch.library, "register_autocast"):
    torch.library.register_autocast(scale, "cpu", torch.float16)
    with torch.autocast("cpu", torch.float16):
        assert scale(x.float()).dtype == torch.float16

# Neither compiled code nor the cache on disk keeps the backward of an earlier registration.
compiled = torch.compile(lambda x: torch.ops.demo.edited(x, 2.0), fullgraph=True)
for factor in (2.0, 3.0):
    backward = lambda ctx, grad, factor=factor: (scale(grad, factor), None)  # noqa: E731
    kit.as_torch_op("scale", "demo::edited", outputs=like, backward=backward)
    vector = torch.ones(3, dtype=torch.double, requires_grad=True)
    compiled(vector).backward(torch.ones_like(vector))
    assert vector.grad.tolist() == [factor] * 3

# Nor does it keep the shape that an earlier `outputs` gave.
for shape in [(6,), (2, 3)]:
    shaped = kit.as_torch_op("scale", "demo::shaped", outputs=lambda x, by, s=shape: x.new_empty(s))
    assert torch.compile(lambda x, f=shaped: f(x, 2.0))(torch.ones(6).double()).shape == shape

refuses(lambda: kit.as_torch_op("at", "demo::at"), "make it return void")
refuses(lambda: kit.as_torch_op("nope", "demo::nope"), "has no function")
refuses(lambda: kit.as_torch_op("scale", "scale"), "mylib::scale")
refuses(lambda: kit.as_torch_op("scale", "demo::scale"), "is registered as")
# As in a notebook's second run of a cell.
assert kit.as_torch_op("scale", "demo::scale", outputs=lambda x, by: x.new_zeros(12)) is scale
assert scale(x).shape == (12,)
print("all hold")
