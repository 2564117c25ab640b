"""softsign(x) * gate in one Triton kernel, for inference."""

import torch
import triton
import triton.language as tl


@triton.jit
def _gated(x, gate, out, size, BLOCK: tl.constexpr):  # noqa: ANN001, ANN202 (Triton reads types)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < size
    value = tl.load(x + at, inside)
    tl.store(out + at, value / (1 + tl.abs(value)) * tl.load(gate + at, inside), inside)


def gated_softsign(x: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
    x, gate = x.contiguous(), gate.expand_as(x).contiguous()
    out = torch.empty_like(x)
    _gated[(triton.cdiv(x.numel(), 1024),)](x, gate, out, x.numel(), BLOCK=1024)
    return out
