"""`metrics()`, and the manual's two callbacks with a real TensorBoard."""

import logging
import re

import pytest

import gpudash
from tests.clock import advance
from tests.cuda.helpers import block, cuda_has_started
from tests.support import MIB, ROOT

MANUAL = (ROOT / "docs/tests-and-trackers.md").read_text()


def add_callback(library, trainer):
    [code] = [each for each in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL) if library in each]
    exec(code, {"trainer": trainer})


def logged(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(next(folder.rglob("events.*")))).Reload()
    return {tag.removeprefix("train/"): events.Scalars(tag) for tag in events.Tags()["scalars"]}


def model_and_samples():
    import torch

    class Model(torch.nn.Linear):
        def forward(self, x):
            block(64)
            advance(0.3)
            return {"loss": super().forward(x).sum()}

    return Model(4, 4), [{"x": torch.zeros(4)}] * 20


def test_it_is_flat_floats_with_no_key_for_what_cannot_be_had():
    assert "gpudash/allocated_bytes" not in gpudash.metrics()
    assert not cuda_has_started()
    kept = block(20)
    assert gpudash.metrics()["gpudash/allocated_bytes"] == kept.numel()
    assert "gpudash/step_seconds" not in gpudash.metrics()
    gpudash.start()
    for _ in range(20):
        advance(0.3)
        gpudash.end_step()
    found = gpudash.metrics("cuda:0")
    assert found["gpudash/step_seconds"] == pytest.approx(0.3, abs=0.1)
    assert {type(value) for value in found.values()} == {float}
    names = [re.fullmatch("gpudash/([a-z_]+)", key)[1] for key in found]
    assert [name for name in names if f"`{name}`" not in MANUAL and not name.endswith("_share")] == []
    assert "data_share" in names


@pytest.mark.simulator(CUDASIM_DEVICES=0)
def test_without_a_gpu_it_is_empty_unless_one_is_named():
    assert gpudash.metrics() == {}
    with pytest.raises(gpudash.UnknownDeviceError):
        gpudash.metrics(0)


@pytest.mark.since(transformers="4.46", tensorboard="2")
@pytest.mark.environment(CUDASIM_DEVICES=1)
def test_the_trainer_callback(tmp_path, monkeypatch):
    import transformers

    monkeypatch.chdir(tmp_path)
    model, samples = model_and_samples()
    options = {"report_to": ["tensorboard"], "logging_steps": 5, "save_strategy": "no", "num_train_epochs": 1}
    arguments = transformers.TrainingArguments("out", per_device_train_batch_size=1, **options)
    add_callback("transformers", trainer := transformers.Trainer(model, arguments, train_dataset=samples))
    trainer.train()
    found = logged(tmp_path)
    assert [each.step for each in found["gpudash/peak_allocated_bytes"]][:4] == [5, 10, 15, 20]
    assert found["gpudash/peak_allocated_bytes"][-1].value >= 64 * MIB
    assert found["gpudash/step_seconds"][-1].value >= 0.3


@pytest.mark.since(lightning="2", tensorboard="2")
def test_the_lightning_callback(tmp_path):
    import lightning
    import torch

    model, samples = model_and_samples()

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(batch["x"])["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(model.parameters(), lr=0.1)

    logging.disable()
    options = {"max_epochs": 1, "log_every_n_steps": 5, "enable_checkpointing": False, "default_root_dir": tmp_path}
    add_callback("lightning", trainer := lightning.Trainer(accelerator="cuda", devices=1, **options))
    trainer.fit(Module(), torch.utils.data.DataLoader(samples))
    found = logged(tmp_path)  # the values pass through the GPU, where the simulator loses them
    assert [each.step for each in found["gpudash/peak_allocated_bytes"]] == [4, 9, 14, 19]
    assert "gpudash/step_seconds" in found
