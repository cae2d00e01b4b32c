"""Times several functions, or one under several combinations of settings."""

import contextlib
import itertools
import random
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from gpudash.analysis import noise
from gpudash.api.measurement import Measurement
from gpudash.backend import devices
from gpudash.backend.settings import changes, values
from gpudash.backend.torch import dynamo, measuring, outputs, thread_state, torch_access
from gpudash.files.progress import progress_bar
from gpudash.model.comparison import Trial
from gpudash.model.errors import InvalidArgumentError, UnavailableError, briefly
from gpudash.model.result import Results
from gpudash.model.settings import Value

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Function = Callable[[], object]
Settings = dict[str, Value]

_MOST_COMBINATIONS, _MOST_CALLS = 256, 10_000
_PLAN_CACHE = "cuDNN's plan cache ignores it, so the first plan found for a shape would serve every value"
_REFUSED = {
    "cudnn.benchmark": f"{_PLAN_CACHE}. Time each value in a process of its own",
    "cudnn.benchmark_limit": f"{_PLAN_CACHE}. Time each value in a process of its own",
    "debug.sync": "it only reports waits for the GPU, and timing has to wait for it",
}
_UNREPEATABLE = "the baseline gave two different results, so the function is not repeatable"


class Combination(NamedTuple):
    """One function under one value of each setting. `name` is `None` for a function that was given alone."""

    name: str | None
    function: Function
    settings: Settings

    def __str__(self) -> str:
        return (repr(self.name) if self.name else "it") + (f" with {self.settings}" if self.settings else "")


class Comparison(Results[Trial]):
    """A trial for each combination, the baseline first. It prints as a table."""

    def __getitem__(self, index: Any) -> Any:
        """A function's name gives its first trial."""
        if not isinstance(index, str):
            return super().__getitem__(index)
        if found := next((each for each in self if each.name == index), None):
            return found
        raise KeyError(index)

    def plot(self) -> "Figure":
        """Draws each combination's time with its spread, its memory and its numeric difference.

        Returns:
            A plotly figure.
        """
        from gpudash.figures.comparison import plot  # noqa: PLC0415

        return plot(self)


def _functions(given: object) -> dict[str | None, Function]:
    if callable(given):
        return {None: given}
    if not isinstance(given, Mapping):
        raise InvalidArgumentError(
            f"compare takes a function to call, not a {type(given).__name__}. Several go in a dict, by name."
        )
    for name, function in given.items():
        if not (isinstance(name, str) and name and callable(function)):
            raise InvalidArgumentError(
                f'Functions go by name, as in {{"plain": step}}, and {briefly(name)} has {briefly(function)}.'
            )
    return dict(given)


def _combinations(given: object, grid: object) -> list[Combination]:
    functions = _functions(given)
    if not functions or (grid is None and len(functions) == 1):
        raise InvalidArgumentError("There is nothing to compare. Give a grid of settings, or two or more functions.")
    if callable(grid):
        raise InvalidArgumentError('Several functions go in one dict, as in compare({"before": f, "after": g}).')
    every = [{}] if grid is None else _settings_in(grid)
    if len(functions) * len(every) > _MOST_COMBINATIONS:
        raise InvalidArgumentError(f"The functions and the grid have more than {_MOST_COMBINATIONS} combinations.")
    return [Combination(name, function, settings) for name, function in functions.items() for settings in every]


def _settings_in(grid: object) -> list[Settings]:
    if not isinstance(grid, Mapping) or not grid:
        raise InvalidArgumentError(
            f'The grid maps keys to values, as {{"matmul.precision": ["highest", "high"]}}, not {briefly(grid)}.'
        )
    options, count = {}, 1
    for key, given in grid.items():
        if values.spec_of(key).key in _REFUSED:
            raise InvalidArgumentError(f"{key} cannot be compared: {_REFUSED[key]}.")
        if isinstance(given, str | bytes) or not isinstance(given, Sequence) or not given:
            raise InvalidArgumentError(f"{key} needs a list of the values to try, not {briefly(given)}.")
        if (count := count * len(given)) > _MOST_COMBINATIONS:
            raise InvalidArgumentError(f"The grid has more than {_MOST_COMBINATIONS} combinations.")
        options[key] = list(dict.fromkeys(values.checked_value(key, value) for value in given))
    return [dict(zip(options, chosen, strict=True)) for chosen in itertools.product(*options.values())]


def _check_count(name: str, count: object, least: int) -> None:
    if type(count) is not int or not least <= count <= _MOST_CALLS:
        raise InvalidArgumentError(
            f"{name} takes a whole number from {least} to {_MOST_CALLS:,}, not {briefly(count)}."
        )


class _TrialRunner:
    """Runs one combination at a time, from the same random state, and reports progress."""

    def __init__(self, index: int, on_call: Callable[[], None]) -> None:
        self._index, self._on_call = index, on_call
        self.restore_random_state = measuring.keep_random_state()

    @contextlib.contextmanager
    def _under(self, combination: Combination) -> Iterator[None]:
        _, restore = changes.make(combination.settings)
        try:
            self.restore_random_state()
            yield
        except Exception as error:
            if sys.version_info >= (3, 11):
                error.add_note(f"gpudash.compare was running {combination}.")
            raise
        finally:
            restore()
        self._on_call()

    def time(self, combination: Combination) -> float:
        with self._under(combination):
            return measuring.seconds_of(combination.function, self._index)

    def observe(self, combination: Combination) -> tuple[list[Any], int | str]:
        with self._under(combination), Measurement(self._index) as measured:
            result = combination.function()
        peak = measured.peak_requested_increase_bytes
        return outputs.numbers_in(result), measured.missing["peak_requested_increase_bytes"] if peak is None else peak

    def series(self, combinations: list[Combination], rounds: int) -> list[list[float]]:
        """Times each combination once a round. Each round takes them in a new order."""
        times: list[list[float]] = [[] for _ in combinations]
        order = random.Random(0)
        for _ in range(rounds):
            for place in order.sample(range(len(combinations)), len(combinations)):
                times[place].append(self.time(combinations[place]))
        return times

    def effects(self, combinations: list[Combination]) -> list[tuple[outputs.Difference | str, int | str]]:
        """Each one's difference and peak. The baseline runs first and last, so that drifting state shows."""
        baseline, _ = self.observe(combinations[0])
        found = []
        for combination in (*combinations[1:], combinations[0]):
            result, peak = self.observe(combination)
            found.append((outputs.difference(result, baseline), peak))
        *others, (repeat, _) = found
        if baseline and (isinstance(repeat, str) or repeat.absolute):
            return [(_UNREPEATABLE, peak) for _, peak in (found[-1], *others)]
        return [found[-1], *others]


def _trial(
    combination: Combination,
    times: list[float],
    ratio: noise.Ratio,
    difference: outputs.Difference | str,
    peak: int | str,
    verdict: Any,
) -> Trial:
    lower, median, upper = statistics.quantiles(times, n=4, method="inclusive")
    missing = {"peak_bytes": peak} if isinstance(peak, str) else {}
    missing |= {"max_difference": difference} if isinstance(difference, str) else {}
    return Trial(
        name=combination.name,
        settings=combination.settings,
        median_seconds=median,
        lower_quartile_seconds=lower,
        upper_quartile_seconds=upper,
        time_ratio=1.0 if verdict == "baseline" else ratio.median,
        time_ratio_interval=(ratio.low, ratio.high),
        verdict=verdict,
        peak_bytes=None if isinstance(peak, str) else peak,
        max_difference=None if isinstance(difference, str) else difference.absolute,
        relative_difference=None if isinstance(difference, str) else difference.relative,
        samples_seconds=tuple(times),
        missing=missing,
    )


def _note(settings: Settings, control: noise.Ratio, repeats: int, index: int) -> str:
    notes = [f"{repeats} rounds. Against itself, the baseline read {control.low - 1:+.1%} to {control.high - 1:+.1%}."]
    if any(key.startswith("allocator.") for key in settings):
        notes.append("Allocator options act on new segments, and the cache carries over between calls.")
    if any(values.spec_of(key).recompiles for key in settings) and dynamo.nears_recompile_limit():
        notes.append("A compiled function is at its recompile limit, so some combinations may have run uncompiled.")
    if dynamo.has_compiled() and (fixed := [key for key in settings if not values.spec_of(key).recompiles]):
        notes.append(f"Compiled code does not recompile for {', '.join(fixed)}, so it may have ignored the change.")
    if len(torch_access.used_devices()) > 1:
        notes.append(f"The peak is cuda:{index}'s; device= picks another GPU.")
    return " ".join(notes)


def compare(
    fn: Callable[[], object] | Mapping[str, Callable[[], object]],
    grid: Mapping[str, Sequence[Value]] | None = None,
    *,
    repeats: int = 20,
    warmup: int = 2,
    device: object = None,
) -> Comparison:
    """Runs each function under each combination of settings, and compares time, memory and results.

    Every setting and the random state are restored, however it ends. It starts CUDA.

    Args:
        fn: A function that returns what is to be compared, and gives the same whenever the random state is the same.
            Or several by name, as in `{"float32": step, "autocast": mixed_step}`, of which the first is the baseline.
        grid: The values to try, by key. The baseline is the first value of each. Several functions need no grid.
        repeats: How many timed calls each combination gets.
        warmup: How many calls each gets before those.
        device: The GPU to time. By default, the current one.

    Returns:
        A `Trial` for each combination, the baseline first.

    Raises:
        InvalidArgumentError: A value or a count is not accepted, or a setting cannot be compared within one process.
        UnknownSettingError: A key is not a setting.
        UnavailableError: CUDA cannot start, or a CUDA graph is being captured.
    """
    combinations = _combinations(fn, grid)
    _check_count("repeats", repeats, noise.LEAST_ROUNDS)
    _check_count("warmup", warmup, 0)
    torch_access.start_cuda()
    for combination in combinations:
        changes.prepare(combination.settings)
    found = devices.resolve_for_cuda(device)
    if found.index is None:
        raise UnavailableError(f"Nothing can be timed on this GPU: {found.missing['index']}.")
    if thread_state.is_capturing_graph():
        raise UnavailableError("Nothing can be timed while a CUDA graph is being captured.")
    with_control = [*combinations, combinations[0]]
    calls, total = itertools.count(1), warmup * len(combinations) + (repeats + 1) * len(with_control)
    with changes.all_restored(), progress_bar("Comparing") as progress:
        runner = _TrialRunner(found.index, lambda: progress(next(calls) / total))
        try:
            changes.make({"debug.sync": "off"})
            runner.series(combinations, warmup)
            effects = runner.effects(combinations)
            *times, again = runner.series(with_control, repeats)
        finally:
            runner.restore_random_state()
    control, trials = noise.ratio(again, times[0]), []
    for place, combination in enumerate(combinations):
        ratio = noise.ratio(times[place], times[0]) if place else control
        verdict = noise.verdict(ratio, control) if place else "baseline"
        trials.append(_trial(combination, times[place], ratio, *effects[place], verdict))
    return Comparison(trials, _note(combinations[0].settings, control, repeats, found.index))
