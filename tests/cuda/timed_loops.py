"""Training loops with a known bottleneck, and timers that give the true shares. Each runs plainly, under Trainer or
under Lightning.
"""

import collections
import contextlib
import logging
import tempfile
import time
import warnings
from dataclasses import dataclass

import torch

from tests.cuda.helpers import keep_busy

BATCH = 2


def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


@dataclass(frozen=True)
class Workload:
    """The times are for one step. `phase` is the one that is compared with its timer."""

    limit: str
    phase: str
    gpu_seconds: float = 0.0
    load_seconds: float = 0.0
    load: object = time.sleep
    layers: int = 1
    host_seconds: float = 0.0
    """Spent in the forward pass, after the result has been read."""
    reads_result: bool = True
    save_every: int = 0


WORKLOADS = {
    "sleeping loader": Workload("input", "data", gpu_seconds=0.03, load_seconds=0.025),
    "spinning loader": Workload("input", "data", gpu_seconds=0.03, load_seconds=0.025, load=spin),
    "launch-bound": Workload("host", "forward", layers=150, reads_result=False),
    "item on every step": Workload("host", "forward", gpu_seconds=0.025, host_seconds=0.02),
    "periodic save": Workload("host", "checkpoint", gpu_seconds=0.02, save_every=15),
    "GPU-bound": Workload("gpu", "forward", gpu_seconds=0.12),
}


class Timers:
    """The time in each phase, from the end of the first step to the end of the last."""

    def __init__(self, seconds):
        self._seconds, self._ends = seconds, []
        self._spent, self._in_step = collections.Counter(), collections.Counter()

    @contextlib.contextmanager
    def of(self, phase):
        start = time.perf_counter()
        yield
        self._in_step[phase] += time.perf_counter() - start

    def end_step(self):
        if self._ends:
            self._spent += self._in_step
        self._in_step.clear()
        self._ends.append(time.perf_counter())

    @property
    def step_count(self):
        return len(self._ends)

    @property
    def is_over(self):
        return bool(self._ends) and self._ends[-1] - self._ends[0] > self._seconds

    def share(self, phase):
        return self._spent[phase] / (self._ends[-1] - self._ends[0])

    def busy_share(self, gpu_seconds):
        return gpu_seconds * (len(self._ends) - 1) / (self._ends[-1] - self._ends[0])


class Samples(torch.utils.data.Dataset):
    def __init__(self, workload, timers):
        self.workload, self.timers = workload, timers

    def __len__(self):
        return 100_000

    def __getitem__(self, _):
        with self.timers.of("data"):
            if self.workload.load_seconds:
                self.workload.load(self.workload.load_seconds / BATCH)
            return {"x": torch.zeros(16)}


class SlowToPickle:
    def __reduce__(self):
        time.sleep(0.25)  # as a disk would
        return int, ()


class Model(torch.nn.Module):
    def __init__(self, workload, timers):
        super().__init__()
        self.workload, self.timers, self.linear = workload, timers, torch.nn.Linear(16, 16)

    def forward(self, x):
        with self.timers.of("forward"):
            for _ in range(self.workload.layers):
                x = self.linear(x).relu()
            loss = x.sum()
            if self.workload.gpu_seconds:
                keep_busy(torch.cuda.current_stream(), self.workload.gpu_seconds)
            if self.workload.reads_result:
                loss.item()
            if self.workload.host_seconds:
                time.sleep(self.workload.host_seconds)
        return {"loss": loss}

    def save_if_due(self):
        if (
            self.workload.save_every
            and self.timers.step_count % self.workload.save_every == 0
            and not self.timers.is_over
        ):
            with self.timers.of("checkpoint"), tempfile.TemporaryFile() as file:
                torch.save([self.state_dict(), SlowToPickle()], file)


def _optimizer(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    optimizer.register_step_post_hook(lambda *_: model.timers.end_step())
    return optimizer


def plainly(model, samples):
    optimizer = _optimizer(model.cuda())
    for batch in torch.utils.data.DataLoader(samples, batch_size=BATCH):
        model(batch["x"].cuda())["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()
        model.save_if_due()
        if model.timers.is_over:
            break


def under_trainer(model, samples):
    import transformers

    class Ending(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            model.save_if_due()
            control.should_training_stop = model.timers.is_over

    with tempfile.TemporaryDirectory() as folder:
        quiet = {"save_strategy": "no", "logging_strategy": "no", "report_to": [], "disable_tqdm": True}
        arguments = transformers.TrainingArguments(folder, per_device_train_batch_size=BATCH, **quiet)
        optimizers = (_optimizer(model.cuda()), None)
        trainer = transformers.Trainer(
            model, arguments, train_dataset=samples, optimizers=optimizers, callbacks=[Ending]
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()


def under_lightning(model, samples):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(batch["x"])["loss"]

        def on_train_batch_end(self, *_):
            model.save_if_due()
            self.trainer.should_stop = model.timers.is_over

        def configure_optimizers(self):
            return _optimizer(model)

    logging.disable()
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trainer = lightning.Trainer(accelerator="cuda", devices=1, max_epochs=1, **quiet)
        trainer.fit(Module(), torch.utils.data.DataLoader(samples, batch_size=BATCH))


RUNNERS = {"plain": plainly, "Trainer": under_trainer, "Lightning": under_lightning}


def run(workload, runner, seconds):
    """Trains for that long, and gives the timers. Trainer must see only one GPU."""
    timers = Timers(seconds)
    RUNNERS[runner](Model(workload, timers), Samples(workload, timers))
    return timers
