"""Chooses the sizes at which to run a step, so that a few runs find the largest that fits."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gpudash.analysis.largest_batch.size_model import MOST_SIZE, Case, SizeModel
from gpudash.model.errors import InvalidArgumentError
from gpudash.model.largest_batch import BatchRun

MOST_RUNS = 6
_FIRST_FACTORS = (4, 2)
_CAUTIOUS_FACTOR, _LARGEST_FACTOR = 16, 256  # from one run to the next, since padding can hide how a tensor grows
_SAFE_SHARE = 0.8
_MARGIN_SHARE = 0.005  # of what is available, for what the driver and the libraries take as kernels are loaded
_WIDE_MARGIN_SHARE = 0.025
_WORTHWHILE_GAIN, _BACKING_OFF, _NEAR_MISS = 1.03, 0.97, 1.03


@dataclass
class SizeSearch:
    """The runs so far, and what they say about the next.

    Attributes:
        total_bytes: The size of another GPU to answer for. Then no run goes to this one's limit.
        models: One for each GPU that the step uses, once two runs have fitted.
        room_for_growth: How many times over the first run's own memory would fit.
        needed_bytes: What was allocated at the first OOM, with its request.
        lost_bytes: How much less there is to be had now than before that OOM.
    """

    least: int
    most: int
    total_bytes: int | None
    runs: list[BatchRun] = field(default_factory=list)
    models: Sequence[SizeModel] = ()
    room_for_growth: float = 0.0
    needed_bytes: int = 0
    lost_bytes: int = 0

    @property
    def failed(self) -> list[int]:
        return [run.size for run in self.runs if not run.fits]

    @property
    def fitted(self) -> list[int]:
        """The sizes that ran, below any that failed."""
        ceiling = min(self.failed, default=MOST_SIZE + 1)
        return [run.size for run in self.runs if run.fits and run.size < ceiling]

    @property
    def is_refuted(self) -> bool:
        """Whether a run failed that the models were far from foreseeing."""
        if not (self.models and self.failed):
            return False
        size, model = self.failed[0], self.limiting_model()
        had_room = model.peak(size) < _SAFE_SHARE**2 * model.available(None)
        return had_room or len(self.failed) > 1 or self.needed_bytes > _NEAR_MISS * model.peak(size)

    def limiting_model(self) -> SizeModel:
        """Gives the model of the GPU that fills up first."""
        return min(self.models, key=lambda model: model.upper_bound(model.available(self.total_bytes)))

    def prediction(self, case: Case | None = None, *, most: int = MOST_SIZE, is_tried: bool = True) -> int:
        """Gives the largest size that should fit on every GPU.

        The margin is wider if no run will check it, or with expandable segments, where a page more or less decides.
        """
        case = case or ("after a smaller step" if self.total_bytes else "from now")
        is_sure = is_tried and not self.total_bytes and not self.models[0].options.expandable_segments
        share, lost = 1 - (_MARGIN_SHARE if is_sure else _WIDE_MARGIN_SHARE), 0 if self.total_bytes else self.lost_bytes
        rooms = [(model, int(share * model.available(self.total_bytes)) - lost) for model in self.models]
        return min(model.largest(room, min(most, self.most), case) for model, room in rooms)

    def answer(self) -> int:
        """On this GPU it is a size that ran, a smaller one if that would not go on fitting, or one below an OOM."""
        if self.total_bytes:
            return size if (size := self.prediction()) >= self.least else 0
        if not self.models or self.is_refuted:
            return max(self.fitted)
        if self.failed:
            return max(*self.fitted, self.prediction(most=min(self.failed[0] - 1, int(_BACKING_OFF * self.failed[0]))))
        return max(min(self.fitted), self.prediction(most=max(self.fitted)))

    def _second_size(self) -> int:
        """One run does not show what grows, so all of its memory might grow with the square of the size."""
        first = self.runs[0].size
        safe = (factor * first for factor in _FIRST_FACTORS if factor**2 <= _SAFE_SHARE * self.room_for_growth)
        return min(self.most, next(safe, first + 1))

    def _next_probe(self) -> int | None:
        """Gives a size that should fit easily, and is near enough to the answer to predict it well."""
        last, left = max(self.fitted), MOST_RUNS - len(self.runs)
        bounds = [model.upper_bound(model.available(None)) // 2 for model in self.models]
        bound = min(
            *bounds, *(model.upper_bound(model.available(self.total_bytes)) for model in self.models), self.most
        )
        grows = bound < MOST_SIZE // 2
        if not grows and left == 1:
            raise InvalidArgumentError(
                f"The step's GPU memory did not grow from size {self.fitted[-2]:,} to {last:,}, so there is no largest "
                "size. If the step has a limit of its own, pass that as max_size."
            )
        factor = _LARGEST_FACTOR if grows and len(self.runs) > 2 else _CAUTIOUS_FACTOR
        power_of_two = 1 << min(bound, factor * last).bit_length() >> 1  # which is seldom padded
        # The last run is for the answer, and so is the one before it, unless the answer is still far off.
        has_a_run = left > 2 or (left == 2 and bound > _CAUTIOUS_FACTOR * last)
        return power_of_two if has_a_run and power_of_two > last else None

    def _towards_the_answer(self) -> int | None:
        size, largest = self.prediction(), max(self.fitted)
        if self.total_bytes:  # the nearer a run is to the answer, the better that is predicted
            rooms = [(model, int(_SAFE_SHARE * model.available(None))) for model in self.models]
            here = min(model.largest(room, size, "from now") for model, room in rooms)
            return here if here > largest * _WORTHWHILE_GAIN else None
        if size > largest * _WORTHWHILE_GAIN or largest < size == self.most:
            return size
        return None if (size := self.answer()) in self.fitted else size

    def _after_an_oom(self) -> int | None:
        """Goes on only where the models were nearly right, since another run could otherwise fail too."""
        if len(self.fitted) < 2:  # a first step can fit where a second, with the optimizer's state, does not
            size = max(self.fitted, default=min(self.failed) - 1)
            return size if size >= self.least else None
        if self.total_bytes or not self.models or self.is_refuted:
            return None
        if self.lost_bytes and not self.runs[-1].fits:  # a small step drops what the failed one left, as gradients
            return min(self.fitted)
        return None if (size := self.answer()) in self.fitted else size

    def next_size(self) -> int | None:
        if not self.runs:
            return min(self.most, max(self.least, 2))  # batch normalization refuses a batch of one
        if len(self.runs) == MOST_RUNS:
            return None
        if self.failed:
            return self._after_an_oom()
        if len(self.runs) == 1:
            return self._second_size()
        return (self._next_probe() or self._towards_the_answer()) if self.models else None
