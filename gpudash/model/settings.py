"""A setting as a panel shows it."""

from dataclasses import dataclass

from gpudash.model.result import Result

Value = bool | int | float | str


@dataclass(frozen=True, kw_only=True, repr=False)
class Setting(Result):
    """One of torch's switches, with its value and what changing it means."""

    key: str
    value: Value | None
    default: Value
    choices: tuple[Value, ...]
    """Empty for a number."""
    group: str
    label: str
    help: str
    risks: tuple[tuple[Value, str], ...] = ()
    """Values that can make running code raise, each with the reason."""
    note: str | None = None
    """Anything odd about the present value, or why the last change from a page failed."""
    pending: Value | None = None
    """A value that a page asked for and that waits for a safe moment."""
    pending_until: str | None = None

    def shown_fields(self) -> dict[str, str]:
        shown = super().shown_fields()
        return {name: shown[name] for name in ("key", "value", "default", "label")}
