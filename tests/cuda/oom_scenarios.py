"""The scorecard's OOMs: for each, a run with its sizes, and what the report must say."""

import functools
from dataclasses import dataclass, field

from tests.cuda import oom_runs as runs
from tests.cuda.models import StagedNet, UNet


@dataclass
class Scenario:
    run: object
    phase: str | None
    fix: str | None
    """The key of the change that should be advised first, or `None` if nothing on this GPU will do."""
    most_bytes: str | None = None
    cause: str = "capacity"
    grows: str | None = None
    others_mib: int = 0
    fraction: float = 1.0
    everything: dict = field(default_factory=dict)
    """Where nothing will do, all the changes that could have helped."""


def scenario(function, phase, fix, most_bytes=None, **options):
    own = {name: options.pop(name) for name in list(options) if name in Scenario.__dataclass_fields__}
    return Scenario(functools.partial(function, **options), phase, fix, most_bytes, **own)


LM = runs.train_language_model
SMALL_STEP = {"width": 1024, "depth": 8, "batch_size": 4096}

# On a GPU of 1 GiB, of which the context leaves 624 MiB.
PLAIN = {
    "weights that fit in bfloat16": scenario(runs.load, "loading", "dtype", "parameters", width=2048, depth=56),
    "weights for three GPUs": scenario(
        runs.load, "loading", None, "parameters", width=2048, depth=110, everything={"dtype": "bfloat16"}
    ),
    "a large batch": scenario(LM, "forward", "batch_size", "activations", batch_size=64, sequence_length=256),
    "a batch that fails in the first block": scenario(
        LM, "forward", "batch_size", "activations", batch_size=512, sequence_length=256
    ),
    "a large batch under autocast": scenario(
        LM, "forward", "batch_size", "activations", batch_size=96, sequence_length=256, autocast=True
    ),
    "one long sequence": scenario(LM, "forward", "checkpointing", "activations", batch_size=1, sequence_length=8192),
    "eager attention": scenario(
        LM, "forward", "attention", "activations", batch_size=1, sequence_length=2048, attention="eager"
    ),
    "eager attention in inference": scenario(
        runs.validate, "inference", "attention", batch_size=2, length=4096, attention="eager", no_grad=True
    ),
    "the logits' gradient": scenario(
        LM, "backward", "batch_size", "activations", batch_size=6, sequence_length=256, depth=2, vocabulary=24576
    ),
    "backward with everything on": scenario(
        LM,
        "backward",
        "sequence_length",
        "activations",
        batch_size=1,
        sequence_length=2560,
        depth=4,
        vocabulary=16384,
        autocast=True,
        checkpointing=4,
    ),
    "the first step's temporaries": scenario(
        runs.train_mlp, "optimizer", "fused", "state", width=2048, depth=8, batch_size=8
    ),
    "the state of a fused optimizer": scenario(
        runs.train_mlp, "optimizer", "optimizer", width=2048, depth=12, batch_size=8, fused=True
    ),
    "a step that the next pass has no room beside": scenario(
        LM, "optimizer", "optimizer", "state", batch_size=4, sequence_length=128, width=512, depth=7, vocabulary=16384
    ),
    "gradients for three GPUs": scenario(
        runs.train_mlp,
        "backward",
        None,
        "parameters",
        width=2048,
        depth=37,
        batch_size=8,
        everything={"dtype": "bfloat16", "optimizer": "Adafactor", "batch_size": 1},
    ),
    "gradients kept through forward": scenario(
        runs.train_mlp,
        "forward",
        "zero_grad_first",
        width=2048,
        depth=12,
        batch_size=2048,
        optimizer="SGD",
        zero_grad_first=False,
    ),
    "a forgotten variable": scenario(runs.train_mlp, "forward", "free", "other", stray_mib=480, **SMALL_STEP),
    "logits concatenated": scenario(
        runs.evaluate, "inference", "keep_on_cpu", "other", grows="predictions", gather="concatenate"
    ),
    "logits in a list": scenario(runs.evaluate, "inference", "keep_on_cpu", "other", grows="kept", gather="append"),
    "logits in a comprehension": scenario(
        runs.evaluate,
        "inference",
        "keep_on_cpu",
        "other",
        grows="the list that was being built",
        gather="comprehension",
    ),
    "a KV cache": scenario(runs.decode, "inference", "max_length", "kv_cache", grows="the KV cache"),
    "inference on a large batch": scenario(
        runs.validate, "inference", "batch_size", "activations", batch_size=256, no_grad=True
    ),
    "a missing no_grad": scenario(runs.validate, "forward", "no_grad", "activations", batch_size=48),
    "losses in a list": scenario(
        runs.validate, "forward", "no_grad", "activations", grows="losses", batch_size=2, steps=20, keep="list"
    ),
    "a loss for each sample": scenario(
        runs.validate,
        "forward",
        "no_grad",
        "activations",
        grows="losses",
        batch_size=2,
        steps=20,
        keep="for each sample",
    ),
    "a running sum of losses": scenario(
        runs.validate, "forward", "no_grad", "activations", grows="total", batch_size=2, steps=20, keep="sum"
    ),
    "training through helpers": scenario(
        runs.train_through_helpers, "forward", "batch_size", "activations", batch_size=32768
    ),
    "training through an object": scenario(
        runs.train_through_an_object, "forward", "batch_size", "activations", batch_size=32768
    ),
    "a backbone that is not frozen": scenario(
        runs.train_beside, "backward", "freeze", "parameters", depth=24, batch_size=8, detaches=False
    ),
    "a teacher that records a graph": scenario(
        runs.train_beside, "forward", "freeze", "activations", depth=12, batch_size=6144, detaches=True
    ),
    "copies of the model": scenario(runs.keep_copies, "backward", "keep_on_cpu", "parameters", grows="copies"),
    "the sequence first": scenario(runs.train_sequence_first, "forward", "batch_size", "activations", batch_size=32),
    "a checkpoint that was resumed from": scenario(runs.resume, "optimizer", "free"),
    "a state that is not detached": scenario(
        runs.carry_state, "backward", "detach_state", "activations", grows="state"
    ),
    "a compiled model": scenario(runs.train_compiled, "forward", "batch_size", "activations", batch_size=65536),
    "a transformer on patches": scenario(runs.train_on_patches, "forward", "batch_size", "activations", batch_size=32),
    "a net with four stages": scenario(
        runs.train_on_images,
        "forward",
        "checkpointing",
        build=StagedNet,
        shape=(8, 512, 512),
        batch_size=1,
        checkpointing=0,
    ),
    "a U-Net": scenario(runs.train_on_images, "forward", "batch_size", build=UNet, shape=(16, 256, 256), batch_size=18),
    "a meter with two lists": scenario(
        runs.evaluate_with_a_meter, "inference", "keep_on_cpu", "other", grows='meter.kept["logits"]'
    ),
    "the models of a sweep": scenario(runs.sweep, "backward", "keep_on_cpu", grows="results"),
    "an unrolled loop": scenario(runs.unroll, "forward", "backward_in_loop", "activations", grows="total"),
    "outputs kept in training": scenario(
        runs.train_and_keep, "backward", "keep_on_cpu", grows="history", keep="outputs"
    ),
    "a hook that keeps inputs": scenario(
        runs.train_and_keep, "backward", "keep_on_cpu", "other", grows="model[0].inputs", keep="hook"
    ),
    "a retry inside except": scenario(runs.retry, "forward", "retry_outside_except", "other"),
    "a graph capture": scenario(runs.capture, "inference", "empty_cache"),
    "fragmentation": scenario(runs.fragment, "inference", "expandable_segments", cause="fragmentation"),
    "a neighbour": scenario(
        runs.train_mlp,
        "forward",
        "end_others",
        cause="other_processes",
        others_mib=480,
        **SMALL_STEP,
    ),
    "a memory fraction": scenario(
        runs.train_mlp, "forward", "memory_fraction", cause="memory_fraction", fraction=0.15, **SMALL_STEP
    ),
}
TRANSFORMERS = {
    "GPT-2 on a large batch": scenario(
        runs.train_gpt2, "forward", "batch_size", "activations", batch_size=32, sequence_length=256
    ),
    "GPT-2 with eager attention": scenario(
        runs.train_gpt2, "forward", "attention", "activations", batch_size=1, sequence_length=1536, attention="eager"
    ),
    "GPT-2 in backward": scenario(
        runs.train_gpt2, "backward", "batch_size", "activations", batch_size=4, sequence_length=256, vocab_size=32768
    ),
    "GPT-2's loss in evaluation": scenario(runs.evaluate_gpt2, "inference", "batch_size", batch_size=24),
    "a static cache": scenario(
        runs.generate,
        "inference",
        "batch_size",
        "kv_cache",
        batch_size=48,
        max_length=2000,
        steps=2,
        cache_implementation="static",
        disable_compile=True,
    ),
    "generate()": scenario(
        runs.generate, "inference", "batch_size", "kv_cache", grows="the KV cache", batch_size=512, max_length=120
    ),
}
