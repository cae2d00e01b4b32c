"""The results of `Snapshot.what_if()` and `Snapshot.best_settings()`."""

import html
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gpudash.analysis.allocator import options, prediction, ranking
from gpudash.analysis.allocator.prediction import Predictor
from gpudash.analysis.snapshot.device_analysis import DeviceAnalysis
from gpudash.figures import what_if as figures
from gpudash.model.errors import InvalidArgumentError, UnavailableError, briefly
from gpudash.model.result import Results
from gpudash.model.settings import Value
from gpudash.model.units import printable
from gpudash.model.what_if import ReplayPrediction

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_WITHOUT_EFFECT = ("release_lock_on_cudamalloc", "pinned_use_cuda_host_register", "pinned_num_register_threads")


class WhatIf(ReplayPrediction):
    """What a recorded run would have reserved under other conditions. It is a prediction, made by a replay.

    Attributes:
        verdict: The answer, in a sentence or two.
        settings: Those that differ from the recorded run's. `label` has them as text.
        fits: Whether every recorded request would have been served, or `None` if the GPU's size is not known.
        peak_reserved_bytes: The most that the allocator would have reserved, up to any failure.
        saves_bytes: How much lower that is than under the recorded settings on the same GPU, if both fit.
        retries: How often the allocator would have released its whole cache to make room.
        failed_at: The place in the history of the first request that would have failed. `failed_when` has that in
            words, and `failed_request_bytes` and `failed_site` give its size and its line.
        spare_bytes: What the GPU would have had left: at the peak, or after the request that failed when recorded.
        fidelity: How well the model reproduces this history under its own settings, where 1.0 is exact. Below 0.98,
            the figures above are `None`.
        environment: The words for a shell that set these options, apart from the memory fraction, which only
            code can set.
        note: What had to be guessed.
    """

    _predictor: Predictor

    @classmethod
    def _of(cls, predictor: Predictor) -> "WhatIf":
        made = cls(**vars(predictor.prediction))
        object.__setattr__(made, "_predictor", predictor)
        return made

    def curve(self) -> dict[str, Any]:
        """Gives reserved memory over the history, as replayed and as recorded.

        Returns:
            The numpy columns `at`, `reserved_bytes` and `recorded_reserved_bytes`. They end where the replay fails.

        Raises:
            UnavailableError: The model reproduces this history too poorly.
        """
        history, reserved = self._predictor.history, self._predictor.reserved()
        return {
            "at": history.ticks[: len(reserved)] / history.ticks_per_unit,
            "reserved_bytes": reserved,
            "recorded_reserved_bytes": history.reserved[: len(reserved)].copy(),
        }

    def plot(self) -> "Figure":
        """Draws the replay's reserved memory over the recorded run's.

        Returns:
            A plotly figure.
        """
        return figures.plot([self._predictor])

    def _rows(self) -> list[tuple[str, str]]:
        notes = [("note", self.note)] if self.note else []
        return [*self.shown_fields().items(), ("fidelity", f"{self.fidelity:.1%}"), ("verdict", self.verdict), *notes]


class SettingsRanking(Results[WhatIf]):
    """A replay under each setting that was tried, the best first. It prints as a table, under its advice.

    Attributes:
        advice: What to do, or that no setting is worth changing.
        environment: The line to put before the run's command, or `None` if no setting is worth changing.
    """

    advice = ""
    environment: str | None = None

    def plot(self) -> "Figure":
        """Draws the best replay over the recorded run. A click in the legend shows another.

        Returns:
            A plotly figure.
        """
        return figures.plot([each._predictor for each in self])

    def to_dict(self) -> dict[str, Any]:
        """Gives `advice`, `environment`, `items` and `note`, in the types that JSON has."""
        return {"advice": self.advice, "environment": self.environment, **super().to_dict()}

    def _footnotes(self) -> list[str]:
        return [self.note or ""]

    def __repr__(self) -> str:
        return f"{printable(self.advice)}\n\n{super().__repr__()}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self.advice)}</p>{super()._repr_html_()}"


def _checked(settings: object) -> dict[str, Value]:
    from gpudash.backend.settings import values  # noqa: PLC0415 - opening a file has no use for the settings

    if not isinstance(settings, Mapping):
        raise InvalidArgumentError(
            f'The settings map keys to values, as {{"allocator.expandable_segments": True}}, not {briefly(settings)}.'
        )
    checked = {key: values.checked_value(key, value) for key, value in settings.items()}
    for key in checked.keys() - options.KEYS:
        if key.removeprefix("allocator.") not in _WITHOUT_EFFECT:
            raise InvalidArgumentError(
                f"A replay cannot follow {key}, which changes what the program asks for or when that is freed. "
                f"It follows {', '.join(options.KEYS)}. To try another setting, use gpudash.compare()."
            )
    return checked


def predict(found: DeviceAnalysis, settings: object, total_bytes: object) -> WhatIf:
    changes, total = _checked({} if settings is None else settings), prediction.check_total(total_bytes)
    replayer = prediction.replayer_of(found)
    wanted = replayer.options.with_settings(changes)
    if wanted.memory_fraction < 1 and not (total or replayer.limits.total_bytes):
        raise UnavailableError("A memory fraction needs total_bytes, since the snapshot does not say the GPU's size.")
    return WhatIf._of(Predictor(found, wanted, total))


def rank(found: DeviceAnalysis, total_bytes: object) -> SettingsRanking:
    ranked = ranking.rank(found, prediction.check_total(total_bytes))
    result = SettingsRanking(map(WhatIf._of, ranked.predictors), ranked.basis)
    result.advice, result.environment = ranked.advice, ranked.environment
    return result
