"""Small real runs that do not fit their GPU. Each takes the `changes` of a piece of advice as keyword arguments.

A change that a run has no argument for is a `TypeError`, so advice cannot pass by being ignored.
"""

import contextlib
import copy
import functools
import itertools
import types
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

from tests.cuda.helpers import block

OPTIMIZERS = {"AdamW": torch.optim.AdamW, "Adafactor": torch.optim.Adafactor, "SGD": torch.optim.SGD}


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


def train_language_model(
    *,
    batch_size,
    sequence_length,
    accumulation_steps=1,
    autocast=False,
    dtype="float32",
    optimizer="AdamW",
    fused=None,
    delete_outputs=False,
    zero_grad_first=False,
    **shape,
):
    model = on_gpu(lambda: LanguageModel(**shape), dtype)
    stepper = OPTIMIZERS[optimizer](model.parameters(), **({"fused": fused} if optimizer == "AdamW" else {}))
    for _ in range(2):
        for _ in range(min(2, accumulation_steps)):  # the second has the gradients of the first, as all later ones do
            inputs = tokens(batch_size, sequence_length)
            with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
                logits = model(inputs)
                loss = functional.cross_entropy(logits.flatten(0, 1), inputs.flatten())
            loss.backward()
            if delete_outputs:
                del logits
        stepper.step()
        stepper.zero_grad()


def train_mlp(
    *,
    width,
    depth,
    batch_size,
    accumulation_steps=1,
    checkpointing=0,
    optimizer="AdamW",
    fused=None,
    dtype="float32",
    zero_grad_first=True,
    delete_outputs=False,
    stray_mib=0,
    free=None,
):
    stray = block(0 if free else stray_mib)  # noqa: F841 - as a notebook's forgotten variable is
    model = on_gpu(lambda: mlp(width, depth), dtype)
    stepper = OPTIMIZERS[optimizer](model.parameters(), **({"fused": fused} if optimizer == "AdamW" else {}))
    for _ in range(2):
        if zero_grad_first:
            stepper.zero_grad()
        for index in range(min(2, accumulation_steps)):
            inputs = torch.empty(batch_size, width, dtype=getattr(torch, dtype), device="cuda")
            outputs = (
                checkpoint_sequential(model, checkpointing, inputs, use_reentrant=False)
                if checkpointing
                else model(inputs)
            )
            if not zero_grad_first and index == 0:
                stepper.zero_grad()
            outputs.sum().backward()
            if delete_outputs:
                del outputs
        stepper.step()


def load(*, width, depth, dtype="float32"):
    with torch.device("meta"):
        model = mlp(width, depth).to(getattr(torch, dtype))
    model.to_empty(device="cuda")


def evaluate(*, gather, steps=40, batch_size=4, keep_on_cpu=False, no_grad=True):
    model, kept = on_gpu(lambda: LanguageModel(width=64, depth=2, vocabulary=8192)).eval(), []
    inputs = tokens(batch_size, 128)

    def predict():
        logits = model(inputs)
        return torch.empty_like(logits, device="meta") if keep_on_cpu else logits  # a real copy would fill the RAM

    with torch.set_grad_enabled(not no_grad):
        if gather == "comprehension":
            return [predict() for _ in range(steps)]
        predictions = predict()
        for _ in range(steps):
            logits = predict()
            if gather == "concatenate":
                predictions = torch.cat([predictions, logits])
            else:
                kept.append(logits)
    return kept


def validate(*, batch_size, steps=1, keep="nothing", no_grad=False, keep_on_cpu=False, attention="sdpa", length=256):
    model, losses, total = on_gpu(lambda: LanguageModel(attention=attention)).eval(), [], 0
    with torch.set_grad_enabled(not no_grad):
        for _ in range(steps):
            loss = model(tokens(batch_size, length)).mean()
            loss = loss.repeat(batch_size) if keep == "for each sample" else loss
            loss = loss.detach().cpu() if keep_on_cpu else loss
            if keep in ("list", "for each sample"):
                losses.append(loss)
            elif keep == "sum":
                total += loss


def train_and_keep(*, keep, keep_on_cpu=False):
    model, history = on_gpu(lambda: mlp(1024, 2)), []
    optimizer = torch.optim.SGD(model.parameters())
    model[0].inputs = []

    def remember(layer, inputs, _):
        layer.inputs.append(inputs[0].shape if keep_on_cpu else inputs[0].detach())

    if keep == "hook":
        model[0].register_forward_hook(remember)
    for _ in range(60):
        outputs = model(torch.empty(4096, 1024, device="cuda"))
        outputs.sum().backward()
        optimizer.step()
        if keep == "outputs":
            history.append(outputs.shape if keep_on_cpu else outputs)


def train_through_helpers(*, batch_size, accumulation_steps=1):
    """One helper is named as if for inference, and the other hides the backward pass."""
    model = on_gpu(lambda: mlp(1024, 8))

    def predict_noise(inputs):
        return model(inputs)

    def learn(outputs):
        outputs.sum().backward()

    for _ in range(2 * min(2, accumulation_steps)):
        learn(predict_noise(torch.empty(batch_size, 1024, device="cuda")))


def unroll(*, backward_in_loop=False):
    model, state, total = on_gpu(lambda: mlp(1024, 2)), torch.empty(4096, 1024, device="cuda"), 0
    if backward_in_loop:
        for _ in range(40):
            state = model(state.detach())
            state.mean().backward()
        return
    for _ in range(40):
        state = model(state)
        total = total + state.mean()
    total.backward()


def train_through_an_object(*, batch_size, accumulation_steps=1):
    """The backward pass is out of sight, so only the optimizer shows that this is training."""
    model = on_gpu(lambda: mlp(1024, 8))
    optimizer = torch.optim.SGD(model.parameters())
    learner = types.SimpleNamespace(update=lambda loss: (loss.backward(), optimizer.step()))
    for _ in range(2 * min(2, accumulation_steps)):
        learner.update(model(torch.empty(batch_size, 1024, device="cuda")).sum())


def train_beside(*, depth, batch_size, detaches, freeze=False):
    """The larger model is a backbone, or if its output is detached, a teacher."""
    helper, model = on_gpu(lambda: mlp(2048, depth)).eval(), on_gpu(lambda: mlp(2048, 1))
    helper.requires_grad_(not freeze)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        features = helper(torch.empty(batch_size, 2048, device="cuda"))
        model(features.detach() if detaches else features).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def keep_copies(*, keep_on_cpu=False):
    model, copies = on_gpu(lambda: mlp(2048, 4)), []
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(12):
        model(torch.empty(8, 2048, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        copied = copy.deepcopy(model)
        copies.append(copied.to("meta" if keep_on_cpu else "cuda"))


def train_sequence_first(*, batch_size, accumulation_steps=1):
    model = on_gpu(lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, 1024), 4))
    for _ in range(2 * min(2, accumulation_steps)):
        model(torch.empty(512, batch_size, 256, device="cuda")).sum().backward()


def resume(*, free=None):
    model = on_gpu(lambda: mlp(2048, 8))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    saved = {key: {name: each.clone() for name, each in model.state_dict().items()} for key in ("model", "average")}
    model.load_state_dict(saved["model"])
    if free == "saved in resume()":
        saved.clear()
        torch.cuda.empty_cache()
    for _ in range(2):
        model(torch.empty(8, 2048, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def carry_state(*, detach_state=False):
    model, state = on_gpu(lambda: mlp(1024, 2)), torch.empty(4096, 1024, device="cuda")
    for _ in range(30):
        state = model(state.detach() if detach_state else state)
        state.mean().backward(retain_graph=not detach_state)


def train_compiled(*, batch_size, accumulation_steps=1):
    model = torch.compile(on_gpu(lambda: mlp(1024, 8)), backend="aot_eager")
    for _ in range(2 * min(2, accumulation_steps)):
        model(torch.empty(batch_size, 1024, device="cuda")).sum().backward()


def train_on_patches(*, batch_size, accumulation_steps=1):
    """It has one convolution, and blocks that are all alike."""
    blocks = (Block(256, "sdpa") for _ in range(12))
    model = on_gpu(lambda: nn.Sequential(nn.Conv1d(256, 256, 1), *blocks))
    for _ in range(2 * min(2, accumulation_steps)):
        with torch.backends.cudnn.flags(enabled=False):
            model(torch.empty(batch_size, 256, 256, device="cuda")).sum().backward()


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


def train_on_images(*, build, shape, batch_size, accumulation_steps=1, **options):
    model = on_gpu(lambda: build(**options))
    for _ in range(min(2, accumulation_steps)):
        with torch.backends.cudnn.flags(enabled=False):
            model(torch.empty(batch_size, *shape, device="cuda")).sum().backward()


class Meter:
    def __init__(self, keep_on_cpu):
        self.device, self.kept = "meta" if keep_on_cpu else "cuda", {"logits": [], "targets": []}

    def push(self, **tensors):
        for name, each in tensors.items():
            self.kept[name].append(each.to(self.device))


@torch.no_grad()
def evaluate_with_a_meter(*, keep_on_cpu=False):
    model, meter = on_gpu(lambda: mlp(1024, 1)).eval(), Meter(keep_on_cpu)
    for _ in range(60):
        inputs = torch.empty(4096, 1024, device="cuda")
        meter.push(logits=model(inputs), targets=inputs[:, :512].clone())


def sweep(*, keep_on_cpu=False):
    results = {}
    for rate, seed in itertools.product((0.1, 0.01), range(6)):
        model = on_gpu(lambda: mlp(2048, 4))
        model(torch.empty(8, 2048, device="cuda")).sum().backward()
        results[rate, seed] = {"model": model.to("meta" if keep_on_cpu else "cuda")}


def decode(*, batch_size=32, max_length=400):
    """Each token adds 2 MiB to the cache."""
    model = on_gpu(lambda: nn.Linear(1024, 1024))
    kv_cache = [torch.empty(batch_size, 16, 1, 64, device="cuda") for _ in range(16)]
    with torch.no_grad():
        for _ in range(max_length - 1):
            new = model(torch.empty(batch_size, 1, 1024, device="cuda")).view(batch_size, 16, 1, 64)
            for layer, past in enumerate(kv_cache):
                kv_cache[layer] = torch.cat([past, new], dim=-2)


def retry(*, retry_outside_except=False):
    model, inputs = on_gpu(lambda: mlp(1024, 16)), torch.empty(12288, 1024, device="cuda")

    def attempt(batch_size):
        model(inputs[:batch_size]).sum().backward()

    try:
        return attempt(12288)
    except torch.OutOfMemoryError:
        if not retry_outside_except:
            return attempt(4096)
    return attempt(4096)


def capture(*, empty_cache=False):
    model, graph = on_gpu(lambda: mlp(1024, 1)), torch.cuda.CUDAGraph()
    inputs = torch.empty(32768, 1024, device="cuda")
    block(400)
    if empty_cache:
        torch.cuda.empty_cache()
    with torch.cuda.stream(torch.cuda.Stream()), torch.no_grad():
        graph.capture_begin()
        try:
            model(inputs)
        finally:
            with contextlib.suppress(RuntimeError):
                graph.capture_end()


def fragment():
    """The model is made in the segment of a large buffer that was dropped, and so keeps all of it."""
    block(450)
    model = on_gpu(lambda: nn.Linear(1024, 8192))
    with torch.no_grad():
        model(torch.empty(14336, 1024, device="cuda"))


def gpt2(attention="sdpa", dtype="float32", **sizes):
    from transformers import AutoModelForCausalLM, GPT2Config

    options = {"n_layer": 4, "n_embd": 256, "n_head": 8, "vocab_size": 8192, "n_positions": 2048} | sizes
    config = GPT2Config(bos_token_id=1, eos_token_id=1, **options)
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(config, attn_implementation=attention, dtype=getattr(torch, dtype))


def train_gpt2(*, batch_size, sequence_length, accumulation_steps=1, checkpointing=0, autocast=False, **options):
    model = gpt2(**options)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    if checkpointing:
        model.gradient_checkpointing_enable()
    for _ in range(2):
        for _ in range(min(2, accumulation_steps)):
            inputs = tokens(batch_size, sequence_length)
            with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
                loss = model(inputs, labels=inputs, use_cache=False).loss
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def evaluate_gpt2(*, batch_size):
    model, inputs = gpt2(vocab_size=32768).eval(), tokens(batch_size, 256)
    with torch.no_grad():
        model(inputs, labels=inputs, use_cache=False)


def generate(*, batch_size, max_length, steps=None, dtype="float32", **options):
    model = gpt2(dtype=dtype, n_embd=512, vocab_size=512).eval()
    # The simulator computes nothing, so the usual test for unfinished sequences would not follow the length.
    model._has_unfinished_sequences = lambda *_, **__: next(remaining, False)
    remaining = iter([True] * (steps or max_length - 8))
    model.generate(tokens(batch_size, 8), max_length=max_length, do_sample=False, pad_token_id=1, **options)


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


LM = train_language_model
SMALL_STEP = {"width": 1024, "depth": 8, "batch_size": 4096}

# On a GPU of 1 GiB, of which the context leaves 624 MiB.
PLAIN = {
    "weights that fit in bfloat16": scenario(load, "loading", "dtype", "parameters", width=2048, depth=56),
    "weights for three GPUs": scenario(
        load, "loading", None, "parameters", width=2048, depth=110, everything={"dtype": "bfloat16"}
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
        validate, "inference", "attention", batch_size=2, length=4096, attention="eager", no_grad=True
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
        train_mlp, "optimizer", "fused", "state", width=2048, depth=8, batch_size=8
    ),
    "the state of a fused optimizer": scenario(
        train_mlp, "optimizer", "optimizer", width=2048, depth=12, batch_size=8, fused=True
    ),
    "a step that the next pass has no room beside": scenario(
        LM, "optimizer", "optimizer", "state", batch_size=4, sequence_length=128, width=512, depth=7, vocabulary=16384
    ),
    "gradients for three GPUs": scenario(
        train_mlp,
        "backward",
        None,
        "parameters",
        width=2048,
        depth=37,
        batch_size=8,
        everything={"dtype": "bfloat16", "optimizer": "Adafactor", "batch_size": 1},
    ),
    "gradients kept through forward": scenario(
        train_mlp,
        "forward",
        "zero_grad_first",
        width=2048,
        depth=12,
        batch_size=2048,
        optimizer="SGD",
        zero_grad_first=False,
    ),
    "a forgotten variable": scenario(train_mlp, "forward", "free", "other", stray_mib=480, **SMALL_STEP),
    "logits concatenated": scenario(
        evaluate, "inference", "keep_on_cpu", "other", grows="predictions", gather="concatenate"
    ),
    "logits in a list": scenario(evaluate, "inference", "keep_on_cpu", "other", grows="kept", gather="append"),
    "logits in a comprehension": scenario(
        evaluate, "inference", "keep_on_cpu", "other", grows="the list that was being built", gather="comprehension"
    ),
    "a KV cache": scenario(decode, "inference", "max_length", "kv_cache", grows="the KV cache"),
    "inference on a large batch": scenario(
        validate, "inference", "batch_size", "activations", batch_size=256, no_grad=True
    ),
    "a missing no_grad": scenario(validate, "forward", "no_grad", "activations", batch_size=48),
    "losses in a list": scenario(
        validate, "forward", "no_grad", "activations", grows="losses", batch_size=2, steps=20, keep="list"
    ),
    "a loss for each sample": scenario(
        validate, "forward", "no_grad", "activations", grows="losses", batch_size=2, steps=20, keep="for each sample"
    ),
    "a running sum of losses": scenario(
        validate, "forward", "no_grad", "activations", grows="total", batch_size=2, steps=20, keep="sum"
    ),
    "training through helpers": scenario(
        train_through_helpers, "forward", "batch_size", "activations", batch_size=32768
    ),
    "training through an object": scenario(
        train_through_an_object, "forward", "batch_size", "activations", batch_size=32768
    ),
    "a backbone that is not frozen": scenario(
        train_beside, "backward", "freeze", "parameters", depth=24, batch_size=8, detaches=False
    ),
    "a teacher that records a graph": scenario(
        train_beside, "forward", "freeze", "activations", depth=12, batch_size=6144, detaches=True
    ),
    "copies of the model": scenario(keep_copies, "backward", "keep_on_cpu", "parameters", grows="copies"),
    "the sequence first": scenario(train_sequence_first, "forward", "batch_size", "activations", batch_size=32),
    "a checkpoint that was resumed from": scenario(resume, "optimizer", "free"),
    "a state that is not detached": scenario(carry_state, "backward", "detach_state", "activations", grows="state"),
    "a compiled model": scenario(train_compiled, "forward", "batch_size", "activations", batch_size=65536),
    "a transformer on patches": scenario(train_on_patches, "forward", "batch_size", "activations", batch_size=32),
    "a net with four stages": scenario(
        train_on_images, "forward", "checkpointing", build=StagedNet, shape=(8, 512, 512), batch_size=1, checkpointing=0
    ),
    "a U-Net": scenario(train_on_images, "forward", "batch_size", build=UNet, shape=(16, 256, 256), batch_size=18),
    "a meter with two lists": scenario(
        evaluate_with_a_meter, "inference", "keep_on_cpu", "other", grows='meter.kept["logits"]'
    ),
    "the models of a sweep": scenario(sweep, "backward", "keep_on_cpu", grows="results"),
    "an unrolled loop": scenario(unroll, "forward", "backward_in_loop", "activations", grows="total"),
    "outputs kept in training": scenario(train_and_keep, "backward", "keep_on_cpu", grows="history", keep="outputs"),
    "a hook that keeps inputs": scenario(
        train_and_keep, "backward", "keep_on_cpu", "other", grows="model[0].inputs", keep="hook"
    ),
    "a retry inside except": scenario(retry, "forward", "retry_outside_except", "other"),
    "a graph capture": scenario(capture, "inference", "empty_cache"),
    "fragmentation": scenario(fragment, "inference", "expandable_segments", cause="fragmentation"),
    "a neighbour": scenario(
        train_mlp,
        "forward",
        "end_others",
        cause="other_processes",
        others_mib=480,
        **SMALL_STEP,
    ),
    "a memory fraction": scenario(
        train_mlp, "forward", "memory_fraction", cause="memory_fraction", fraction=0.15, **SMALL_STEP
    ),
}
TRANSFORMERS = {
    "GPT-2 on a large batch": scenario(
        train_gpt2, "forward", "batch_size", "activations", batch_size=32, sequence_length=256
    ),
    "GPT-2 with eager attention": scenario(
        train_gpt2, "forward", "attention", "activations", batch_size=1, sequence_length=1536, attention="eager"
    ),
    "GPT-2 in backward": scenario(
        train_gpt2, "backward", "batch_size", "activations", batch_size=4, sequence_length=256, vocab_size=32768
    ),
    "GPT-2's loss in evaluation": scenario(evaluate_gpt2, "inference", "batch_size", batch_size=24),
    "a static cache": scenario(
        generate,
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
        generate, "inference", "batch_size", "kv_cache", grows="the KV cache", batch_size=512, max_length=120
    ),
}
