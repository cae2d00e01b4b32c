"""Small real models for tests. Import this late, since it imports torch."""

import itertools

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self, width, attention):
        super().__init__()
        self.attention = attention
        self.norm1, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        query, key, value = self.qkv(self.norm1(x)).unflatten(-1, (3, -1, 32)).permute(2, 0, 3, 1, 4)
        if self.attention == "sdpa":
            mixed = functional.scaled_dot_product_attention(query, key, value)
        else:
            mixed = (query @ key.transpose(-2, -1)).softmax(-1) @ value
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


class LanguageModel(nn.Module):
    def __init__(self, width=256, depth=6, vocabulary=512, attention="sdpa", checkpointing=0):
        super().__init__()
        self.checkpointing = checkpointing
        self.embedding = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(Block(width, attention) for _ in range(depth))
        self.head = nn.Linear(width, vocabulary, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        x = self.embedding(tokens)
        for each in self.blocks:
            x = checkpoint(each, x, use_reentrant=False) if self.checkpointing else each(x)
        return self.head(x)


def mlp(width, depth):
    return nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.ReLU())))


def convolutions(*widths):
    """Without cuDNN, a wider kernel would need a buffer of many times its input."""
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*(each for pair in pairs for each in (nn.Conv2d(*pair, 1), nn.GELU())))


class StagedNet(nn.Module):
    """Its longest list of blocks is the third, but the first saves the most, as in a ResNet."""

    def __init__(self, checkpointing):
        super().__init__()
        self.checkpointing = checkpointing
        for number, (width, depth) in enumerate([(16, 3), (32, 4), (64, 6), (128, 3)]):
            blocks = (convolutions(width if index else width // 2, width, width, width) for index in range(depth))
            self.add_module(f"stage{number}", nn.ModuleList(blocks))

    def forward(self, x):
        for stage in self.children():
            for each in stage:
                x = checkpoint(each, x, use_reentrant=False) if self.checkpointing else each(x)
            x = functional.avg_pool2d(x, 2)
        return x


class UNet(nn.Module):
    """Its channels double only at every other level, as a diffusion model's do."""

    def __init__(self):
        super().__init__()
        widths = (16, 16, 16, 32, 32, 64, 64)
        self.downs = nn.ModuleList(convolutions(a, b, b) for a, b in itertools.pairwise(widths))
        self.ups = nn.ModuleList(convolutions(a, b, b, b, b) for a, b in itertools.pairwise(reversed(widths)))

    def forward(self, x):
        for each in self.downs:
            x = functional.avg_pool2d(each(x), 2)
        for each in self.ups:
            x = each(functional.interpolate(x, scale_factor=2))
        return x


def gpt2(attention="sdpa", dtype="float32", **sizes):
    from transformers import AutoModelForCausalLM, GPT2Config

    options = {"n_layer": 4, "n_embd": 256, "n_head": 8, "vocab_size": 8192, "n_positions": 2048} | sizes
    config = GPT2Config(bos_token_id=1, eos_token_id=1, **options)
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(config, attn_implementation=attention, dtype=getattr(torch, dtype))


def on_gpu(build, dtype="float32"):
    """The weights are never filled in, so they take no RAM."""
    with torch.device("meta"):
        model = build().to(getattr(torch, dtype))
    model.to_empty(device="cuda")
    if isinstance(model, LanguageModel):
        model.head.weight = model.embedding.weight
    return model


def tokens(batch_size, length):
    return torch.zeros(batch_size, length, dtype=torch.long, device="cuda")
