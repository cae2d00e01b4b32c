"""Makes changes to the settings, all or none, and remembers them for undoing."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from gpudash.backend.settings import allocator_options, values
from gpudash.backend.settings.spec import Restore, Values
from gpudash.backend.settings.table import PRESETS, SPECS
from gpudash.backend.torch import dynamo, torch_access
from gpudash.model import forks
from gpudash.model.errors import InvalidArgumentError, UnavailableError, briefly, first_line
from gpudash.model.result import Results
from gpudash.model.settings import SettingChange, Value

_UNDO_DEPTH = 100

Step = tuple[SettingChange, ...]


class Undoable(NamedTuple):
    """Changes that were made together, and the function that takes them back."""

    step: Step
    restore: Restore


journal: deque[Undoable] = deque(maxlen=_UNDO_DEPTH)
_lock = threading.RLock()


@contextlib.contextmanager
def _exclusively() -> Iterator[None]:
    with dynamo.after_any_compile(), _lock:
        yield


def _write(key: str, value: Value) -> None:
    try:
        SPECS[key].access.write(torch_access.load(), value)
    except RuntimeError as error:
        raise UnavailableError(f"torch refused to set {key}: {first_line(error)}") from error
    if (actual := values.read(key)) != value:
        raise UnavailableError(f"{key} cannot be {value!r}: torch made it {actual!r}. Nothing was changed.")


def _restorer(keys: Iterable[str]) -> Restore:
    """Puts back these settings, and any that writing them resets."""
    named = set(keys)
    before = {key: values.read(key) for key in SPECS if key in named or key.removesuffix("_split_k") in named}
    exact = {key: keep() for key, value in before.items() if value is not None and (keep := SPECS[key].access.keep)}

    def restore() -> None:
        with _exclusively(), contextlib.ExitStack() as each:  # one that fails does not stop the rest
            for key in reversed(before):
                each.callback(exact.get(key) or _put_back(key, before[key]))

    return restore


def _put_back(key: str, value: Value | None) -> Callable[[], None]:
    return lambda: _write(key, value) if value is not None and values.read(key) != value else None


def prepare(changes: Mapping[str, object]) -> dict[str, Value]:
    """Checks the changes. It starts CUDA if one needs that and all are well formed."""
    torch = torch_access.load()
    wellformed = {key: values.checked_value(key, value) for key, value in changes.items()}
    if torch.backends.cuda.is_built() and any(SPECS[key].needs_cuda for key in wellformed):
        torch_access.start_cuda()
    if any(key.startswith("allocator.") for key in wellformed):
        allocator_options.refresh()
    return values.check(wellformed, values.read_all() | {key: values.read(key) for key in wellformed})


def make(changes: Mapping[str, object]) -> Undoable:
    """Makes the changes on this thread.

    It gives what changed, side effects included, and a function that puts it all back.
    """
    with _exclusively():
        checked = prepare(changes)
        before, restore = values.read_all(), _restorer(checked)
        try:
            for key in SPECS:
                if key in checked and values.needs_writing(key, checked[key], values.read(key)):
                    _write(key, checked[key])
        except BaseException:
            with contextlib.suppress(RuntimeError):  # what refused the write refuses this too
                restore()
            raise
        return Undoable(between(before, values.read_all()), restore)


def keep_for_undo(made: Undoable) -> None:
    if made.step:
        journal.append(made)


def undo(made: Undoable) -> Step:
    with _exclusively():
        before = values.read_all()
        made.restore()
        if made in journal:
            journal.remove(made)
        return between(before, values.read_all())


@contextlib.contextmanager
def all_restored() -> Iterator[None]:
    """Puts back every setting that changes inside the block, by any means, except the order of attention, which torch
    itself moves.
    """
    restore = _restorer(key for key in SPECS if values.is_read_freely(key) and key != "attention.priority")
    try:
        yield
    finally:
        restore()


def _with_risks(step: Step, after: Values) -> Step:
    return tuple(replace(change, risk=values.risk_of(change.key, change.after, after)) for change in step)


def _steps(before: Values, after: Values) -> Step:
    return tuple(
        SettingChange(key=key, before=old, after=new)
        for key in SPECS
        if (old := before[key]) is not None and (new := after.get(key)) is not None and old != new
    )


def between(before: Values, after: Values) -> Step:
    return _with_risks(_steps(before, after), after)


def last_made() -> Undoable:
    if not journal:
        raise UnavailableError("There is nothing to undo: no setting has been changed through gpudash.")
    return journal[-1]


def check_preset(name: object) -> None:
    if not isinstance(name, str) or name not in (*PRESETS, "defaults"):
        raise InvalidArgumentError(
            f"There is no preset {briefly(name)}. The presets are: {', '.join(PRESETS)}, defaults."
        )


def preset(name: str) -> dict[str, Value]:
    """Gives the values of a preset, or of "defaults"."""
    check_preset(name)
    if name == "defaults":
        return {key: values.spec_of(key).default for key in SPECS}
    return PRESETS[name]


def plan(targets: Mapping[str, Value], present: Values) -> Results[SettingChange]:
    """What it would take to get there. Settings that cannot be read are left out."""
    steps = _with_risks(_steps(present, targets), {**present, **targets})
    if all(value is None for value in present.values()):
        raise UnavailableError(f"There are no settings to change: {torch_access.why_not_loaded()}.")
    return Results(steps, None if steps else "Nothing to change.")


@forks.in_child
def _after_fork() -> None:
    global _lock  # noqa: PLW0603
    _lock = threading.RLock()
