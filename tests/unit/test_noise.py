import random

from gpudash.analysis import noise
from gpudash.api.comparison import Comparison
from gpudash.model.comparison import Trial


def verdicts(true_ratio):
    """Under skewed noise, on a machine that slows by half as the rounds go."""
    draw = random.Random(0).lognormvariate

    def series(scale):
        return [scale * (1 + turn / 40) * draw(0, 0.05) for turn in range(20)]

    baselines = (series(1) for _ in range(500))
    return [noise.verdict(noise.ratio(series(true_ratio), each), noise.ratio(series(1), each)) for each in baselines]


def test_noise_is_seldom_called_a_gap_and_a_gap_seldom_noise():
    assert verdicts(1).count("within noise") >= 495
    assert verdicts(0.85).count("faster") >= 490
    assert verdicts(1.18).count("slower") >= 490


def test_the_plot_has_every_sample_and_leaves_unknowns_out():
    times = dict.fromkeys(("median_seconds", "lower_quartile_seconds", "upper_quartile_seconds", "time_ratio"), 1.0)
    unknown = dict.fromkeys(("peak_bytes", "max_difference", "relative_difference"))
    fields = {"time_ratio_interval": (1, 1), "verdict": "baseline", "samples_seconds": (0.001, 0.002)}
    box, peak, difference = Comparison([Trial(settings={"a": 1}, **times, **unknown, **fields)]).plot().data
    assert (box.x, peak.x, difference.x) == ((1, 2), (None,), (None,))
