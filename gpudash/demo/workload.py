"""A small real training job to watch: a transformer, fed by a side stream, with pauses for evaluation."""

import gc
import itertools
import threading
import time
from collections.abc import Iterator

import torch
from torch import nn

_WIDTH = 512
_LAYERS = 6
_LENGTH = 512
_BATCH_SIZES = (8, 16, 32, 16)
_BYTES_PER_SEQUENCE = 110 << 20  # about what training keeps for one, so that small GPUs get smaller batches
_TRAIN_SECONDS = 5.0
_EVALUATE_SECONDS = 1.5
_REST_SECONDS = 1.0
CYCLE_SECONDS = len(_BATCH_SIZES) * (_TRAIN_SECONDS + _EVALUATE_SECONDS + _REST_SECONDS)


class _Prefetcher:
    """Copies and normalises the next batch on a stream of its own while the last one trains."""

    def __init__(self, batch_size: int, stream: torch.cuda.Stream) -> None:
        self._stream = stream
        self._host = torch.randn(batch_size, _LENGTH, _WIDTH).pin_memory()
        self._next = self._load()

    def _load(self) -> torch.Tensor:
        with torch.cuda.stream(self._stream):
            batch = self._host.cuda(non_blocking=True)
            return nn.functional.layer_norm(batch + 0.1 * torch.randn_like(batch), (_WIDTH,))

    def take(self) -> torch.Tensor:
        torch.cuda.current_stream().wait_stream(self._stream)
        batch = self._next
        batch.record_stream(torch.cuda.current_stream())
        self._next = self._load()
        return batch


def _for_seconds(seconds: float, stop: threading.Event) -> Iterator[None]:
    end = time.monotonic() + seconds
    while time.monotonic() < end and not stop.is_set():
        yield


def _train(stop: threading.Event) -> None:
    layer = nn.TransformerEncoderLayer(_WIDTH, nhead=8, batch_first=True)
    model = nn.TransformerEncoder(layer, _LAYERS).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    side_stream = torch.cuda.Stream()
    largest = max(1, torch.cuda.mem_get_info()[0] // 2 // _BYTES_PER_SEQUENCE)

    def loss_on(batch: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.float16):
            return nn.functional.mse_loss(model(batch), batch)

    @torch.no_grad()
    def evaluate(batches: _Prefetcher) -> None:
        for _ in _for_seconds(_EVALUATE_SECONDS, stop):
            loss_on(batches.take()).item()

    for batch_size in itertools.cycle(_BATCH_SIZES):
        batches = _Prefetcher(min(batch_size, largest), side_stream)
        for _ in _for_seconds(_TRAIN_SECONDS, stop):
            loss = loss_on(batches.take())
            torch.autograd.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
            loss.item()
        evaluate(batches)
        if batch_size == max(_BATCH_SIZES):
            torch.cuda.empty_cache()
        if stop.wait(_REST_SECONDS):
            return


def run(index: int, stop: threading.Event) -> None:
    """Trains on `cuda:index` until `stop` is set, then gives the memory back."""
    with torch.cuda.device(index):
        try:
            _train(stop)
        finally:
            gc.collect()
            torch.cuda.empty_cache()
