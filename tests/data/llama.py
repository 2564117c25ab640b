"""A small Llama's training step under torch.compile. Its variables choose the run."""

import os

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, LENGTH, WORDS = 256, 4, 128, 1000


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x):
        exact = x.float()
        scale = torch.rsqrt(exact.pow(2).mean(-1, keepdim=True) + 1e-6)
        return self.weight * (exact * scale).to(x.dtype)


def rotated(x, angles):
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat((-second, first), -1) * angles.sin()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList([Norm(), Norm()])
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x, angles):
        heads = self.qkv(self.norms[0](x)).unflatten(-1, (3, HEADS, -1))
        q, k, v = heads.permute(2, 0, 3, 1, 4)
        q, k = (rotated(each, angles) for each in (q, k))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        gate, up = self.up(self.norms[1](x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * up)


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.norm = nn.Embedding(WORDS, WIDTH), Norm()
        self.blocks, self.head = nn.ModuleList([Block(), Block()]), nn.Linear(WIDTH, WORDS)

    def forward(self, tokens):
        steps = torch.arange(WIDTH // HEADS, device=tokens.device) / WIDTH
        angles = torch.arange(LENGTH, device=tokens.device)[:, None] * 10000**-steps
        x = self.words(tokens)
        for block in self.blocks:
            x = block(x, angles)
        return self.head(self.norm(x))


@torch.compile
def loss_of(logits, tokens):
    return functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())


model = torch.compile(Llama().cuda(), mode=os.environ.get("MODE"))
tokens = torch.randint(WORDS, (int(os.environ.get("BATCH", 4)), LENGTH), device="cuda")
with torch.autocast("cuda", torch.bfloat16):
    loss = loss_of(model(tokens), tokens)
loss.backward()
