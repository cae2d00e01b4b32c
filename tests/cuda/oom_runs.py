"""Small real runs that do not fit their GPU. Each takes the `changes` of a piece of advice as keyword arguments.

A change that a run has no argument for is a `TypeError`, so advice cannot pass by being ignored.
"""

import contextlib
import copy
import itertools
import types

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint_sequential

from tests.cuda.helpers import block
from tests.cuda.models import Block, LanguageModel, gpt2, mlp, on_gpu, tokens

OPTIMIZERS = {"AdamW": torch.optim.AdamW, "Adafactor": torch.optim.Adafactor, "SGD": torch.optim.SGD}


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
        del saved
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
