"""x / (1 + |x|), as a PyTorch operator."""

from typing import Any

import torch

from softsign import _ops  # noqa: F401 (registers the operators)

softsign = torch.ops.softsign.forward.default


def _like(x: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(x, memory_format=torch.contiguous_format)


def _remember(ctx: Any, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _gradient(ctx: Any, grad: torch.Tensor) -> torch.Tensor:
    return torch.ops.softsign.backward(*ctx.saved_tensors, grad)


torch.library.register_fake("softsign::forward", _like)
torch.library.register_fake("softsign::backward", _like)
torch.library.register_autograd("softsign::forward", _gradient, setup_context=_remember)
