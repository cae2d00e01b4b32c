"""What the tests of steps share."""

import gpudash


def new_optimizer(kind=None, device="cuda"):
    import torch

    weight = torch.ones(4, device=device, requires_grad=True)
    weight.grad = torch.ones_like(weight)
    return (kind or torch.optim.SGD)([weight], lr=0.1)


def milliseconds():
    return [round(1000 * each.duration_seconds) for each in gpudash.steps()]
