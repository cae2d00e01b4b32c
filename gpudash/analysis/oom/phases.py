"""Tells from a stack which phase of a run it is in."""

import re
from collections.abc import Sequence

from gpudash.model.oom import Phase
from gpudash.model.snapshot import Frame

# Against "path function". The innermost frame that matches decides, since a closure runs a whole pass inside a step.
_RULES: dict[Phase, re.Pattern[str]] = {
    "loading": re.compile(
        r"/torch/nn/modules/\w+\.py (_apply|__init__|load_state_dict)$|/torch/serialization\.py |/safetensors/"
        r"| from_pretrained$|/transformers/core_model_loading\.py |/torch/nn/parallel/distributed\.py __init__$"
    ),
    "forward": re.compile(r"/torch/nn/modules/module\.py _call_impl$| forward$"),
    "optimizer": re.compile(r"/torch/optim/\w+\.py |/torch/amp/grad_scaler\.py (step|unscale_)$|/clip_grad\.py "),
}
_BACKWARD = re.compile(r" torch::autograd::Engine::|/torch/autograd/(__init__|graph)\.py (\w*backward|grad)$")


def of_stack(stack: Sequence[Frame]) -> Phase | None:
    """The stack comes innermost first. Any call of a model is "forward" here, since a stack has no grad mode."""
    texts = [f"{frame.filename.replace(chr(92), '/')} {frame.name}" for frame in stack]
    if any(map(_BACKWARD.search, texts)):  # a checkpoint runs forward code inside it
        return "backward"
    return next((phase for text in texts for phase, rule in _RULES.items() if rule.search(text)), None)
