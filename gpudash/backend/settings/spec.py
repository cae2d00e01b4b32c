"""What a row of the table is made of."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

from gpudash.backend.torch.features import Feature
from gpudash.model.settings import Value

Values = Mapping[str, Value | None]
Restore = Callable[[], None]


class Access(NamedTuple):
    """How a setting is read, written and put as code.

    `read` and `write` take the torch module. `read` gives `None` if this build lacks the setting.
    """

    read: Callable[[ModuleType], Value | None]
    write: Callable[[ModuleType, Any], object]
    code: Callable[[Any, Values], str]
    """The plain torch that does what `write` does, given the value and all the others."""
    keep: Callable[[], Restore] | None = None
    """Where torch holds more than the one value, so that writing the old one would not restore it all."""


class Domain(NamedTuple):
    """The values that a setting without choices accepts."""

    description: str
    accepts: Callable[[Any], bool]


class Latched(NamedTuple):
    """An environment variable that stands in for a setting while it is only watched.

    Torch reads this variable once, in the getter, so polling would make the user's later `os.environ` line void.
    """

    variable: str
    expected: Callable[[], Value]


WHOLE_NUMBERS = Domain(f"a whole number from 0 to {2**31 - 1}", lambda number: 0 <= number < 2**31)


@dataclass(frozen=True, kw_only=True)
class Spec:
    """One row of the table of settings."""

    key: str
    group: str
    label: str
    help: str
    default: Value
    access: Access
    choices: tuple[Value, ...] = (False, True)
    """Empty if `domain` says what it takes."""
    domain: Domain = WHOLE_NUMBERS
    fit_to_machine: Callable[[ModuleType], Mapping[str, Any]] | None = None
    """Gives the fields that depend on the build or the GPU."""
    is_common: bool = False
    is_per_thread: bool = False
    feature: Feature | None = None
    """What an older torch lacks for it."""
    needs_cuda_build: bool = False
    needs_cuda: bool = False
    """It cannot be read before CUDA has started, and writing it starts CUDA."""
    latched: Latched | None = None
    why_absent: Callable[[], str | None] = lambda: None
    between_steps: bool = False
    """Running code can raise if this changes between its forward and its backward pass."""
    recompiles: bool = False
    """A compiled function recompiles on its next call after this changes."""
    risk: Callable[[Value, Values], str | None] = lambda _value, _all_values: None
    """Why running code could raise with this value, given what all the settings would then be."""
    why_refused: Callable[[Value], str | None] = lambda _value: None
    """Why this machine cannot take the value at all."""
    note: Callable[[], str | None] = lambda: None
    is_mixed: Callable[[], bool] = lambda: False
    """Torch's state is more than the one value says, so that even the same value is worth writing."""
    aliases: str = ""
    """Other words that people search for it by."""


def attribute(path: str) -> Access:
    """Reads and writes a setting that is a plain attribute, such as "backends.cudnn.benchmark" inside torch."""
    owner, _, name = path.rpartition(".")
    find = operator.attrgetter(owner)
    return Access(
        operator.attrgetter(path),
        lambda torch, value: setattr(find(torch), name, value),
        lambda value, _: f"torch.{path} = {value!r}",
    )


def functions(
    getter: str,
    setter: str,
    from_torch: Callable[[Any], Value] = lambda found: found,
    to_torch: Callable[[Any], object] = lambda value: value,
) -> Access:
    get, put = operator.attrgetter(getter), operator.attrgetter(setter)
    return Access(
        lambda torch: from_torch(get(torch)()),
        lambda torch, value: put(torch)(to_torch(value)),
        lambda value, _: f"torch.{setter}({to_torch(value)!r})",
    )
