"""The scorecard: for each OOM, the first piece of advice is followed, and the run must then fit."""

import gc
import importlib
import os
import warnings

import pytest

import gpudash
from tests.cuda.helpers import in_fork
from tests.support import ROOT

pytestmark = pytest.mark.simulator(CUDASIM_MEMORY_MIB=1024, USE_HUB_KERNELS="NO")

SHARDS = 4


def scenarios():
    """They are imported late, since that imports torch."""
    return importlib.import_module("tests.cuda.oom_scenarios")


def run(scenario, changes):
    """Gives the report of the run's OOM, or `None` if it fits."""
    import torch

    gc.freeze()  # the search then skips what the imports made, which is most of its time
    warnings.simplefilter("ignore")
    changes = dict(changes)
    os.environ["CUDASIM_OTHERS_MIB"] = str(0 if changes.pop("end_others", False) else scenario.others_mib)
    if changes.pop("expandable_segments", False):
        gpudash.settings["allocator.expandable_segments"] = True
    torch.cuda.set_per_process_memory_fraction(changes.pop("memory_fraction", scenario.fraction))
    gpudash.start()
    try:
        scenario.run(**changes)
    except torch.OutOfMemoryError:
        return gpudash.last_oom()
    return None


def check_advice_is_not_taken_already(report):
    advised, state = {key for each in report.advice for key in each.changes}, report.in_force
    taken = {
        "autocast": state.autocast,
        "checkpointing": state.checkpointing,
        "attention": state.attention != "eager",
        "fused": "fused" in (state.optimizer or "fused"),
        "no_grad": not state.grad_mode,
        "batch_size": report.phase == "loading",
        "optimizer": report.phase in ("loading", "inference"),
    }
    assert not {key for key in advised if taken.get(key)}


def fits_if_it_can_follow(scenario, changes):
    """Gives `None` if the run has no way to make those changes."""
    try:
        return run(scenario, changes) is None
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        return None


def check_later_verdicts(scenario, report):
    """Follows each later piece that is said to be enough or not to be, and gives how many it could follow."""
    judged = [each for each in report.advice[1:] if each.is_enough is not None]
    outcomes = [(each, in_fork(fits_if_it_can_follow, scenario, each.changes)) for each in judged]
    assert not [each.text for each, fits in outcomes if fits not in (None, each.is_enough)]
    return sum(fits is not None for _, fits in outcomes)


def check(scenario):
    report = in_fork(run, scenario, {})
    assert report is not None, "it fits as it is"
    uses, first = report.bytes_by_use, report.advice[0]
    assert (report.phase, report.cause) == (scenario.phase, scenario.cause), report
    assert scenario.most_bytes in (None, max(uses, key=uses.get)), report
    assert (report.growth and report.growth.name.partition(" in ")[0]) == scenario.grows, report
    check_advice_is_not_taken_already(report)
    if scenario.fix is None:
        assert first.text.startswith("Nothing on this GPU will do"), report
        assert in_fork(run, scenario, scenario.everything) is not None, "every remedy together does make it fit"
    else:
        assert scenario.fix in first.changes, report
        assert first.saves_bytes > 0
        assert in_fork(run, scenario, first.changes) is None, report
    return check_later_verdicts(scenario, report)


def score(chosen):
    failed, later_verdicts = {}, 0
    for name, scenario in chosen:
        try:
            later_verdicts += check(scenario)
        except AssertionError as error:
            failed[name] = str(error)
    assert not failed, "\n\n".join(f"{name}: {why}" for name, why in failed.items())
    assert later_verdicts


@pytest.fixture(autouse=True)
def _import_once(unhurried_search):
    """The forks then share the imports."""
    importlib.import_module("gpudash.evidence.incident")


@pytest.mark.parametrize("shard", range(SHARDS))
def test_following_the_first_advice_makes_the_run_fit(shard):
    score(list(scenarios().PLAIN.items())[shard::SHARDS])


@pytest.mark.since(transformers="5")
def test_it_does_so_with_transformers():
    importlib.import_module("transformers.models.gpt2.modeling_gpt2")
    score(list(scenarios().TRANSFORMERS.items()))


def test_the_manual_gives_the_score():
    count = len(scenarios().PLAIN) + len(scenarios().TRANSFORMERS)
    assert f"{count} of {count}" in (ROOT / "docs/oom.md").read_text()
