"""Reads, checks and writes the settings in the table."""

import difflib
from collections.abc import Mapping

from gpudash.backend import allocator_options, torch_access
from gpudash.backend.settings_table import SPECS, Spec, Values
from gpudash.model.errors import InvalidArgumentError, UnavailableError, UnknownSettingError
from gpudash.model.settings import Setting, Value

_DECIMALS = 6
_AT_RECOMPILE_LIMIT = (
    "A compiled function is near its recompile limit. Past it, it runs uncompiled, or raises under fullgraph."
)
_NOT_IN_BUILD = "this build of torch does not have it"


def spec_of(key: object) -> Spec:
    if isinstance(key, str) and key in SPECS:
        return SPECS[key]
    close = difflib.get_close_matches(str(key), SPECS, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise UnknownSettingError(f"There is no setting {key!r}.{hint} The settings are: {', '.join(SPECS)}.")


def read(key: str) -> Value | None:
    allocator_options.expire()
    return spec_of(key).access.read(torch_access.load())


def read_all() -> dict[str, Value | None]:
    """Every value, or `None` for each if torch is not imported."""
    torch = torch_access.loaded()
    return {key: spec.access.read(torch) if torch else None for key, spec in SPECS.items()}


def circumstances() -> list[object]:
    """What a description depends on, besides the values."""
    return (
        [torch_access.nears_recompile_limit(), *(spec.note() for spec in SPECS.values())]
        if torch_access.loaded()
        else []
    )


def check(key: str, value: object, others: Values) -> Value:
    """The value, if it can be set while the other settings are as given."""
    spec, given = spec_of(key), value
    if type(spec.default) is float and type(value) in (int, float):
        value = round(float(value), _DECIMALS) if abs(value) < 2**31 else None  # type: ignore[arg-type]
    if not (isinstance(value, Value) and type(value) is type(spec.default) and _in_range(spec, value)):
        valid = " or ".join(map(repr, spec.choices)) or spec.numbers.description
        raise InvalidArgumentError(f"{key} takes {valid}, not {given!r}.")
    if others[key] is None:
        raise UnavailableError(f"{key} cannot be set: {_why_missing(spec)}.")
    if key.startswith("attention.") and not value:
        still_on = [other for other, on in others.items() if other.startswith("attention.") and other != key and on]
        if not still_on:
            raise InvalidArgumentError(f"{key} is the last attention backend that is on. Turn another on first.")
    return value


def _in_range(spec: Spec, value: Value) -> bool:
    return value in spec.choices if spec.choices else spec.numbers.accepts(value)


def _why_missing(spec: Spec) -> str:
    if not (torch := torch_access.loaded()):
        return torch_access.NOT_IMPORTED
    if spec.needs_cuda and (reason := torch_access.why_cuda_is_off()):
        return reason
    return (torch.backends.cuda.is_built() and spec.why_absent()) or _NOT_IN_BUILD


def write(key: str, value: object) -> None:
    spec, torch = spec_of(key), torch_access.load()
    if spec.needs_cuda and torch.backends.cuda.is_built():
        check(key, value, read_all() | {key: spec.default})
        torch_access.start_cuda()
    checked = check(key, value, read_all())
    try:
        spec.access.write(torch, checked)
    except RuntimeError as error:
        raise UnavailableError(f"torch refused to set {key}: {error}") from error
    if (actual := spec.access.read(torch)) != checked:
        raise UnavailableError(f"{key} was set to {checked!r}, but torch still reports {actual!r}.")


def risk_of(key: str, value: Value, others: Values) -> str | None:
    spec = spec_of(key)
    at_limit = _AT_RECOMPILE_LIMIT if spec.recompiles and torch_access.nears_recompile_limit() else None
    return spec.risk(value, {**others, key: value}) or at_limit


def describe(key: str, values: Values, pending: Mapping[str, Value]) -> Setting:
    """Risks are judged as if the pending changes had been made."""
    spec, value, expected = SPECS[key], values[key], {**values, **pending}
    risks = ((choice, risk_of(key, choice, expected)) for choice in spec.choices if choice != value)
    return Setting(
        key=key,
        value=value,
        default=spec.default,
        choices=spec.choices,
        group=spec.group,
        label=spec.label,
        help=spec.help + " Compiled functions recompile." * spec.recompiles,
        risks=tuple((choice, risk) for choice, risk in risks if risk),
        note=None if value is None else spec.note(),
        pending=pending.get(key),
        missing={"value": _why_missing(spec)} if value is None else {},
    )
