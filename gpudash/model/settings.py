"""A setting as a panel shows it."""

from dataclasses import dataclass

from gpudash.model.result import Result, Row

Value = bool | int | float | str


@dataclass(frozen=True, kw_only=True, repr=False)
class Setting(Result):
    """One of torch's switches, with its value and what changing it means."""

    key: str
    value: Value | None
    default: Value
    choices: tuple[Value, ...]
    """Empty for a number or free text."""
    group: str
    label: str
    help: str
    aliases: str = ""
    """Other words that the tab's search finds it by."""
    is_common: bool = False
    is_changed: bool = False
    """Whether it differs from its default."""
    recompiles: bool = False
    """Whether compiled functions recompile after it changes."""
    code: str | None = None
    """The line of plain torch that sets the present value."""
    risks: tuple[tuple[Value, str], ...] = ()
    """Values that can make running code raise, each with the reason."""
    note: str | None = None
    """Anything odd about the present value."""
    failure: str | None = None
    """Why the last change from a page failed."""
    pending: Value | None = None
    """A value that a page asked for and that waits for a safe moment."""
    pending_until: str | None = None

    def shown_fields(self) -> dict[str, str]:
        shown = super().shown_fields()
        shown["value"] += " *" * self.is_changed
        return {name: shown[name] for name in ("key", "value", "default", "label")}


@dataclass(frozen=True, kw_only=True, repr=False)
class SettingChange(Row):
    """One that was made, or that would be."""

    key: str
    before: Value
    after: Value
    risk: str | None = None
    """Why it could make running code raise."""
