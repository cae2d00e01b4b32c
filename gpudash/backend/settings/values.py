"""Reads, checks and describes the settings in the table."""

import contextlib
import dataclasses
import difflib
import sys
from collections.abc import Iterable, Mapping
from types import ModuleType

from gpudash.backend.settings import allocator_options
from gpudash.backend.settings.kernel_rows import ATTENTION_BACKENDS, REDUCTIONS
from gpudash.backend.settings.spec import Spec, Values
from gpudash.backend.settings.table import SPECS
from gpudash.backend.torch import dynamo, torch_access
from gpudash.model.errors import InvalidArgumentError, UnavailableError, UnknownSettingError, briefly
from gpudash.model.settings import Setting, Value

_DECIMALS = 6
_AT_RECOMPILE_LIMIT = (
    "A compiled function is near its recompile limit. Past it, it runs uncompiled, or raises under fullgraph."
)
_NOT_IN_BUILD = "this build of torch does not have it"

_COMMON = [spec for spec in SPECS.values() if spec.is_common and not spec.is_per_thread]

_unlatched: set[str] = set()


def spec_of(key: object) -> Spec:
    if not (isinstance(key, str) and key in SPECS):
        close = difflib.get_close_matches(str(key)[:200], SPECS, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise UnknownSettingError(f"There is no setting {briefly(key)}.{hint} The settings are: {', '.join(SPECS)}.")
    spec, torch = SPECS[key], torch_access.loaded()
    return dataclasses.replace(spec, **spec.fit_to_machine(torch)) if spec.fit_to_machine and torch else spec


def _why_unreadable(spec: Spec, torch: ModuleType) -> str | None:
    if (spec.needs_cuda or spec.needs_cuda_build) and not torch.backends.cuda.is_built():
        return torch_access.why_cuda_is_off()
    if spec.feature and (too_old := spec.feature.why_missing(torch)):
        return too_old
    return spec.why_absent() or (torch_access.why_cuda_is_off() if spec.needs_cuda else None)


def _read(spec: Spec, torch: ModuleType) -> Value | None:
    if _why_unreadable(spec, torch):
        return None
    if spec.latched and spec.key not in _unlatched:
        return spec.latched.expected()
    with contextlib.suppress(AttributeError, RuntimeError):
        return spec.access.read(torch)
    return None


def read(key: object) -> Value | None:
    """Reads one setting because the user asked for it.

    So it imports torch, and asks it even where watching would not.
    """
    spec, torch = spec_of(key), torch_access.load()
    if spec.key.startswith("allocator."):
        allocator_options.expire()
    if spec.latched and not _why_unreadable(spec, torch):
        _unlatched.add(spec.key)
    return _read(spec, torch)


def read_all(specs: Iterable[Spec] = SPECS.values()) -> dict[str, Value | None]:
    """Every value on this thread, or `None` for each if torch is not imported. It changes nothing."""
    torch = torch_access.loaded()
    return {spec.key: _read(spec, torch) if torch else None for spec in specs}


def read_common() -> dict[str, Value | None]:
    return read_all(_COMMON)


def read_per_thread() -> dict[str, Value | None]:
    """The calling thread's. None of them needs torch."""
    return {key: spec.access.read(sys) for key, spec in SPECS.items() if spec.is_per_thread}


def is_read_freely(key: str) -> bool:
    """Whether `read` would leave torch's reading of the environment as it is."""
    return not SPECS[key].latched or key in _unlatched


def needs_writing(key: str, value: Value, present: Value | None) -> bool:
    return value != present or not is_read_freely(key) or SPECS[key].is_mixed()


def circumstances() -> list[object]:
    """What a description depends on, besides the values."""
    if not torch_access.loaded():
        return [torch_access.why_not_loaded()]
    notes = {spec.note for spec in SPECS.values()}
    state = [dynamo.nears_recompile_limit(), torch_access.cuda_started(), len(_unlatched)]
    return [*state, {note() for note in notes}]


def checked_value(key: object, given: object) -> Value:
    spec, value = spec_of(key), given
    if type(given).__module__ == "numpy" and getattr(given, "shape", None) == ():
        value = given.item()  # type: ignore[attr-defined]
    if type(spec.default) is float and type(value) in (int, float):
        value = round(float(value), _DECIMALS) if abs(value) < 2**31 else None  # type: ignore[arg-type]
    if isinstance(value, str) and not spec.choices:
        value = value.replace(" ", "")
    is_right_type = isinstance(value, Value) and type(value) is type(spec.default)
    if not (is_right_type and (value in spec.choices if spec.choices else spec.domain.accepts(value))):
        raise InvalidArgumentError(f"{key} takes {takes(spec)}, not {briefly(given)}.")
    return value  # type: ignore[return-value]


def takes(spec: Spec) -> str:
    return " or ".join(map(repr, spec.choices)) or spec.domain.description


def check(changes: Mapping[str, object], present: Values) -> dict[str, Value]:
    """The changes, if all of them can be made together."""
    checked = {key: checked_value(key, value) for key, value in changes.items()}
    for key, value in checked.items():
        if present[key] is None:
            raise UnavailableError(f"{key} cannot be set: {why_missing(key)}.")
        if value != present[key] and (reason := SPECS[key].why_refused(value)):
            raise UnavailableError(f"{key} cannot be {value!r}: {reason}.")
    after = {**present, **checked}
    for key in checked.keys() & ATTENTION_BACKENDS:
        if not any(after[backend] for backend in ATTENTION_BACKENDS):
            raise InvalidArgumentError(f"{key} is the last attention backend that is on. Turn another on first.")
    for key in REDUCTIONS:
        if checked.get(f"{key}_split_k") is False and after[key]:
            raise InvalidArgumentError(f"{key}_split_k can be off only while {key} is off too.")
    return checked


def why_missing(key: str) -> str:
    torch = torch_access.loaded()
    return (_why_unreadable(SPECS[key], torch) or _NOT_IN_BUILD) if torch else torch_access.why_not_loaded()


def risk_of(key: str, value: Value, others: Values) -> str | None:
    spec = SPECS[key]
    at_limit = _AT_RECOMPILE_LIMIT if spec.recompiles and dynamo.nears_recompile_limit() else None
    return spec.risk(value, {**others, key: value}) or at_limit


def _note(spec: Spec) -> str | None:
    if spec.latched and not is_read_freely(spec.key):
        return (
            f"From the environment, since asking torch would fix its reading of {spec.latched.variable}. "
            "A change by code shows once it is read or set through gpudash."
        )
    return spec.note()


def describe(key: str, values: Values, pending: Mapping[str, Value]) -> Setting:
    """Risks are judged as if the pending changes had been made."""
    spec, value, expected = spec_of(key), values[key], {**values, **pending}
    risks = ((choice, risk_of(key, choice, expected)) for choice in spec.choices if choice != value)
    return Setting(
        key=key,
        value=value,
        default=spec.default,
        choices=spec.choices,
        group=spec.group,
        label=spec.label,
        help=spec.help,
        aliases=spec.aliases,
        is_common=spec.is_common,
        is_changed=value is not None and (value != spec.default or spec.is_mixed()),
        recompiles=spec.recompiles,
        code=None if value is None else spec.access.code(value, values),
        risks=tuple((choice, risk) for choice, risk in risks if risk),
        note=None if value is None else _note(spec),
        pending=pending.get(key),
        missing={"value": why_missing(key)} if value is None else {},
    )


def export(values: Values) -> str:
    """A script that needs only torch, and takes it from its defaults to these values."""
    described = (describe(key, values, {}) for key in SPECS)
    lines = dict.fromkeys(setting.code for setting in described if setting.code and setting.is_changed)
    return "\n".join(["import torch", "", *(lines or ["# Every setting is at its default."]), ""])
