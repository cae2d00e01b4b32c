"""Works out where each whole training step ends, from the optimizers' steps and from `gpudash.end_step()`."""

import sys
import traceback
import weakref
from collections import deque
from collections.abc import Callable
from types import CodeType
from typing import NamedTuple

from gpudash.backend.torch import dynamo, optimizers
from gpudash.backend.torch.grad_scaler import SkipDetector
from gpudash.backend.torch.optimizer_steps import optimizer_steps
from gpudash.model import clock, forks

_PATIENCE = 8
"""How often an optimizer may step, without the one that ends the step, before it takes that one's place."""
_MOST_WAITING = 10_000

_Stack = tuple[tuple[CodeType, int], ...]


class StepEnd(NamedTuple):
    """The end of a step. Its times are those of `clock.now()`."""

    time: float
    start: float | None
    """`None` for the first step of a loop, whose start was not seen."""
    is_new: bool = True
    """`False` if this only moves the end of the last step, as a GAN's second optimizer does when it is first seen."""
    is_now: bool = True
    """`False` for an end that was recognized as one only later."""
    was_skipped: bool = False


class _Stepper:
    """An optimizer, or the program's calls of `end_step()`, with the place in the program where it was first seen."""

    def __init__(self, thing: object) -> None:
        self.is_alive = weakref.ref(thing)
        self.name = optimizers.name_of(thing)
        frames = reversed(list(traceback.walk_stack(sys._getframe(1))))
        self.stack: _Stack = tuple((frame.f_code, line or 0) for frame, line in frames)
        self.code_ids = frozenset(id(code) for code, _ in self.stack)
        self.is_called_directly = False
        """Whether neither a `GradScaler` nor a step of its own calls its step."""
        self.waiting: deque[float] = deque(maxlen=_MOST_WAITING)
        """When it has stepped since the last end of a step."""

    def is_before(self, other: "_Stepper") -> bool:
        """Whether the two stacks part in one function, and this one at the earlier line."""
        for (code, line), (other_code, other_line) in zip(self.stack, other.stack, strict=False):
            if code is not other_code or line != other_line:
                return code is other_code and line < other_line
        return False


class StepEnds:
    """Calls its listeners at the end of each whole step, on the thread that runs the loop.

    Of several optimizers, the one whose call comes last in the program ends the step. `end_step()` outranks them all.
    When the one that ends the step is no longer called, another takes its place.
    """

    def __init__(self) -> None:
        self._listeners: tuple[Callable[[StepEnd], None], ...] = ()
        self._skips = SkipDetector(self._after_skip)
        self.from_compiled_code = dynamo.RunTimeCall(lambda _: self.end_explicitly())
        self.reset()

    def reset(self) -> None:
        """Forgets the loop, so that the time until the next one is not taken for a step."""
        self._steppers: dict[int, _Stepper] = {}
        self._waiting: set[_Stepper] = set()
        self._last: _Stepper | None = None
        self._ended_at: float | None = None
        self._patience = _PATIENCE
        self._nested_id = 0
        self._skips.forget()

    @property
    def is_explicit(self) -> bool:
        return self._last is not None and self._last.is_alive() is self

    @property
    def name(self) -> str:
        """That of what ends the steps, such as "AdamW"."""
        return "end_step()" if self._last is None or self.is_explicit else self._last.name

    @property
    def loop(self) -> frozenset[int]:
        """The ids of the code that was running when the loop's first step ended."""
        return last.code_ids if (last := self._last) else frozenset()

    def listen(self, listener: Callable[[StepEnd], None], *, to_optimizers: bool = True) -> None:
        if listener not in self._listeners:
            self._listeners += (listener,)
        if to_optimizers:
            optimizer_steps.listen(self._after_optimizer)

    def forget(self, listener: Callable[[StepEnd], None]) -> None:
        self._listeners = tuple(each for each in self._listeners if each != listener)
        if not self._listeners:
            optimizer_steps.forget(self._after_optimizer)
            self.reset()

    def end_explicitly(self) -> None:
        if self._listeners:
            # A program that calls it after many optimizer steps means them to be one step.
            self._patience = max([_PATIENCE, *(2 * len(each.waiting) for each in self._waiting)])
            if self.is_explicit:
                self._end(clock.now())
            else:
                self._take_over(self._stepper_for(self), clock.now())

    def _after_optimizer(self, optimizer: object) -> None:
        now, last = clock.now(), self._last
        self._skips.has_stepped = True
        if last and last.is_called_directly and last.is_alive() is optimizer:  # the usual case, which must be quick
            self._end(now)
            return
        is_nested, scaler = optimizers.callers_of_step()
        if is_nested:
            self._nested_id = id(optimizer)
            return
        if last and last.is_alive() is optimizer:
            self._end(now)
        else:
            self._after_other(optimizer, now)
        if (last := self._last) and last.is_alive() is optimizer:
            last.is_called_directly = scaler is None and self._nested_id != id(optimizer)
            if scaler is not None:
                self._skips.follow(scaler)

    def _after_other(self, optimizer: object, now: float) -> None:
        is_known = id(optimizer) in self._steppers and self._steppers[id(optimizer)].is_alive() is optimizer
        stepper, last = self._stepper_for(optimizer), self._last
        if last is None or last.is_alive() is None or not (is_known or self.is_explicit or stepper.is_before(last)):
            self._take_over(stepper, now)
            return
        stepper.waiting.append(now)
        self._waiting.add(stepper)
        if len(stepper.waiting) > self._patience:
            earlier = list(stepper.waiting)[:-1]
            self._steppers.pop(id(last.is_alive()), None)  # so that it is looked at anew if it comes back
            self._last, self._patience = stepper, _PATIENCE
            self._ended_at = None
            for end in earlier:
                self._end(end, is_now=False)
            self._end(now)

    def _stepper_for(self, thing: object) -> _Stepper:
        stepper = self._steppers.get(id(thing))
        if stepper is None or stepper.is_alive() is not thing:
            self._steppers = {key: each for key, each in self._steppers.items() if each.is_alive() is not None}
            stepper = self._steppers[id(thing)] = _Stepper(thing)
        return stepper

    def _take_over(self, stepper: _Stepper, now: float) -> None:
        is_new = self._last is None or self._last.is_alive() is None
        self._last, self._ended_at = stepper, None
        self._skips.forget()
        self._end(now, is_new=is_new)

    def _after_skip(self) -> None:
        self._end(clock.now(), was_skipped=True)

    def _end(self, now: float, *, is_new: bool = True, is_now: bool = True, was_skipped: bool = False) -> None:
        start, self._ended_at = self._ended_at, now
        while self._waiting:
            self._waiting.pop().waiting.clear()
        end = StepEnd(now, start, is_new, is_now, was_skipped)
        for listener in self._listeners:
            listener(end)

    def _after_fork(self) -> None:
        self._listeners = ()
        self.reset()


step_ends = StepEnds()

forks.in_child(step_ends._after_fork)
