"""Programs that allocate the same under any of the allocator's settings. Import this late, since it imports torch."""

import random

import torch

from tests.cuda import models
from tests.support import MIB


def _random_size(choices):
    """Small, shared-segment and own-segment sizes all come up, and some repeat, as a model's do."""
    if choices.random() < 0.4:
        return choices.choice([4096, MIB, 3 * MIB, 12 * MIB, 48 * MIB])
    return int(2 ** choices.uniform(*choices.choice([(6, 20), (20, 24), (23, 27.5)])))


def at_random(seed, *, streams=1, empties=False, pends=False):
    choices, alive = random.Random(seed), []
    lanes = [torch.cuda.default_stream(), *(torch.cuda.Stream() for _ in range(streams - 1))]
    spare = torch.cuda.Stream()
    for _ in range(600):
        luck = choices.random()
        if luck < len(alive) / 100:
            tensor = alive.pop(choices.choice([-1, choices.randrange(len(alive))]))
            if pends and choices.random() < 0.3:
                tensor.record_stream(choices.choice(lanes))
            del tensor
            torch.cuda.synchronize()  # or when a pending free completes would differ from run to run
        elif empties and luck > 0.98:
            with torch.cuda.stream(spare):  # a call that releases nothing leaves no entry, so no replay knows of it
                torch.empty(1, device="cuda")
            torch.cuda.empty_cache()
        else:
            with torch.cuda.stream(choices.choice(lanes)):
                alive.append(torch.empty(_random_size(choices), dtype=torch.uint8, device="cuda"))


def _train(model, batches, built):
    optimizer = torch.optim.AdamW(model.parameters())
    built()
    for batch in batches:
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def language_model(built=lambda: None):
    """Its lengths vary, which is what fragments the cache."""
    model = models.on_gpu(lambda: models.LanguageModel(512, 3, 8192, "eager"))
    _train(model, (models.tokens(8, length) for length in (128, 200, 96, 330)), built)


def mlp(built=lambda: None):
    model = models.on_gpu(lambda: models.mlp(2304, 4))
    _train(model, (torch.empty(rows, 2304, device="cuda") for rows in (3000, 3000, 5000)), built)


def u_net(built=lambda: None):
    torch.backends.cudnn.enabled = False
    model = models.on_gpu(models.UNet)
    _train(model, (torch.empty(2, 16, side, side, device="cuda") for side in (256, 384)), built)


def graphs(*, is_deleted):
    """Two graphs, each with a private pool, between ordinary allocations."""
    model, kept = models.on_gpu(lambda: models.mlp(2048, 3)), []
    for rows in (2000, 5000):
        batch, graph = torch.empty(rows, 2048, device="cuda"), torch.cuda.CUDAGraph()
        with torch.no_grad():
            model(batch)
            with torch.cuda.graph(graph):
                model(batch)
        kept += [] if is_deleted else [graph]
        del graph
    torch.cuda.empty_cache()
    model(torch.empty(4000, 2048, device="cuda"))
    return kept
