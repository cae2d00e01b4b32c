"""Training steps of one size, for `largest_batch`. Import this late, since it imports torch."""

import functools

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint_sequential

from tests.cuda import models


def training(model, loss_at, *, autocast):
    optimizer = torch.optim.AdamW(model.parameters())

    def step(size):
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
            loss = loss_at(size)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def mlp(*, checkpointing=False, autocast=False):
    model = models.on_gpu(lambda: models.mlp(1024, 8))
    forward = functools.partial(checkpoint_sequential, model, 4, use_reentrant=False) if checkpointing else model
    return training(model, lambda rows: forward(torch.empty(rows, 1024, device="cuda")).sum(), autocast=autocast)


def convolutional(*, checkpointing=False, autocast=False):
    torch.backends.cudnn.enabled = False
    model = models.on_gpu(lambda: models.StagedNet(checkpointing))
    return training(model, lambda count: model(torch.empty(count, 8, 256, 256, device="cuda")).sum(), autocast=autocast)


def _language_model(shape_at, *, checkpointing=False, autocast=False):
    model = models.on_gpu(lambda: models.LanguageModel(256, 3, 8192, "eager", checkpointing))

    def loss_at(size):
        tokens = models.tokens(*shape_at(size))
        return functional.cross_entropy(model(tokens)[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())

    return training(model, loss_at, autocast=autocast)


def by_batch(**options):
    return _language_model(lambda size: (size, 64), **options)


def by_length(**options):
    return _language_model(lambda size: (2, size), **options)


def recurrent():
    """A longer sequence makes more allocations, and not larger ones."""
    model = models.on_gpu(lambda: models.mlp(512, 1))

    def loss_at(length):
        state = torch.empty(4096, 512, device="cuda")
        for _ in range(length):
            state = model(state)
        return state.sum()

    return training(model, loss_at, autocast=False)


def volumes():
    """The size is a cube's side."""
    model = models.on_gpu(lambda: nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8)))
    return training(model, lambda side: model(torch.empty(side, side, side, 8, device="cuda")).sum(), autocast=False)


def gradients_last():
    """It frees the gradients at the start of the next step, and keeps its output until then."""
    model, kept = models.on_gpu(lambda: models.mlp(4096, 3)), {}
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step(count):
        optimizer.zero_grad()
        kept["output"] = model(torch.empty(count, 16, 4096, device="cuda"))
        kept["output"].sum().backward()
        optimizer.step()

    return step


def side_stream():
    """The free of its batch is still pending when the step ends."""
    model, side = models.on_gpu(lambda: models.mlp(1024, 3)), torch.cuda.Stream()

    def loss_at(count):
        with torch.cuda.stream(side):
            batch = torch.empty(count, 256, 1024, device="cuda")
        batch.record_stream(torch.cuda.current_stream())
        return model(batch).sum()

    return training(model, loss_at, autocast=False)


BUILDERS = {
    " ".join([build.__name__, *options]): functools.partial(build, **dict.fromkeys(options, True))
    for build in (mlp, convolutional, by_batch, by_length)
    for options in ([], ["autocast"], ["checkpointing"], ["checkpointing", "autocast"])
} | {build.__name__: build for build in (recurrent, volumes, side_stream)}


def keeps_fitting(step, size):
    """Gives whether five steps in a row fit."""
    try:
        for _ in range(5):
            step(size)
    except torch.OutOfMemoryError:
        return False
    return True


def fits_again(step, size):
    """The same, in a process that has run the step. A small step first drops the gradients that a failure left."""
    step(2)
    torch.cuda.empty_cache()
    return keeps_fitting(step, size)
