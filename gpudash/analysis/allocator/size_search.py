"""Chooses the sizes at which to run a step, so that a few runs find the largest that fits."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gpudash.analysis.allocator.sizing import MOST_SIZE, Case, SizeModel
from gpudash.model.errors import InvalidArgumentError
from gpudash.model.largest_batch import BatchRun

MOST_RUNS = 6
_MOST_PROBES = 4
_FIRST_FACTORS = (4, 2)
_SECOND_FACTOR = 16  # at the smallest sizes, padding can hide how a tensor grows
_SAFE_SHARE = 0.8
_MARGIN_SHARE = 0.005  # of what is available, for what the driver and the libraries take as kernels are loaded
_UNTRIED_MARGIN_SHARE = 0.025
_WORTHWHILE_GAIN, _BACKING_OFF, _NEAR_MISS = 1.03, 0.97, 1.03


@dataclass
class SizeSearch:
    """The runs so far, and what they say about the next.

    Attributes:
        models: One for each GPU that the step uses, once two runs have fitted.
        total_bytes: The size of another GPU to answer for. Then no run goes to this one's limit.
    """

    least: int
    most: int
    total_bytes: int | None
    runs: list[BatchRun] = field(default_factory=list)
    models: Sequence[SizeModel] = ()

    @property
    def fitted(self) -> list[int]:
        """The sizes that ran, below any that failed."""
        ceiling = min((run.size for run in self.runs if not run.fits), default=MOST_SIZE + 1)
        return [run.size for run in self.runs if run.fits and run.size < ceiling]

    def limiting_model(self) -> SizeModel:
        """Gives the model of the GPU that fills up first."""
        return min(self.models, key=lambda model: model.upper_bound(model.available(self.total_bytes)))

    def prediction(
        self, case: Case = "as it is", *, most: int = MOST_SIZE, lost_bytes: int = 0, is_tried: bool = True
    ) -> int:
        """Gives the largest size that should fit on every GPU, with a wider margin if no run will check it."""
        share = 1 - (_MARGIN_SHARE if is_tried and not self.total_bytes else _UNTRIED_MARGIN_SHARE)
        rooms = [(model, int(share * model.available(self.total_bytes)) - lost_bytes) for model in self.models]
        return min(model.largest(room, min(most, self.most), case) for model, room in rooms)

    def answer(self) -> int:
        """On this GPU it is no larger than what has run, and it is smaller if that would not go on fitting."""
        if self.total_bytes:
            return size if (size := self.prediction()) >= self.least else 0
        return max(min(self.fitted), self.prediction(most=max(self.fitted)))

    def after_first(self, room_for_growth: float) -> int | None:
        """`room_for_growth` is how many times over the first run's own memory would fit. All of it might be squared."""
        first = self.runs[0].size
        safe = (factor * first for factor in _FIRST_FACTORS if factor**2 <= _SAFE_SHARE * room_for_growth)
        return min(self.most, next(safe, first + 1))

    def _next_probe(self) -> int | None:
        """Gives a size that is sure to fit, and near enough to the answer to predict it well."""
        last, bounds = max(self.fitted), [model.upper_bound(model.available(None)) // 2 for model in self.models]
        bounds += [model.upper_bound(model.available(self.total_bytes)) for model in self.models]
        bounds += [self.most, _SECOND_FACTOR * last if len(self.runs) == 2 else MOST_SIZE]
        if min(bounds) >= MOST_SIZE // 2:
            sizes = ", ".join(map(str, self.fitted))
            raise InvalidArgumentError(f"The step takes the same GPU memory at {sizes}, so there is no largest size.")
        power_of_two = 1 << min(bounds).bit_length() >> 1  # which is seldom padded
        return power_of_two if last < power_of_two and len(self.runs) < _MOST_PROBES else None

    def after_success(self) -> int | None:
        if not all(run.fits for run in self.runs):  # a first step can fit where a second, with its state, does not
            return self.runs[-1].size if len(self.fitted) < 2 else None
        if not self.models:
            return None
        if probe := self._next_probe():
            return probe
        size, largest = self.prediction(), max(self.fitted)
        if self.total_bytes:  # the nearer a run is to the answer, the better that is predicted
            here = min(
                model.largest(int(_SAFE_SHARE * model.available(None)), size, "as it is") for model in self.models
            )
            return here if here > largest * _WORTHWHILE_GAIN else None
        if size > largest * _WORTHWHILE_GAIN or largest < size == self.most:
            return size
        return None if (size := self.answer()) in self.fitted else size

    def after_oom(self, needed_bytes: int | None, lost_bytes: int) -> int | None:
        """Goes on only where the model was nearly right, since another run could otherwise fail too.

        Args:
            needed_bytes: What was allocated when it failed, with the request.
            lost_bytes: How much less there is to be had since that run.
        """
        failed = self.runs[-1].size
        if len(self.fitted) < 2:
            size = max(self.fitted, default=failed - 1)
            return size if size >= self.least else None
        if self.total_bytes or not self.models or sum(not run.fits for run in self.runs) > 1:
            return None
        size, model = self.prediction(lost_bytes=lost_bytes), self.limiting_model()
        if (needed_bytes or 0) > _NEAR_MISS * model.peak(failed) or size > _WORTHWHILE_GAIN * failed:
            return None
        size = min(size, failed - 1, int(_BACKING_OFF * failed))
        return size if size > max(self.fitted) else None
