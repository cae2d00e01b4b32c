"""A setting as a panel shows it."""

from dataclasses import dataclass

from gpudash.model.result import Result, Row

Value = bool | int | float | str


@dataclass(frozen=True, kw_only=True, repr=False)
class Setting(Result):
    """One of torch's switches, with its value and what changing it means.

    Attributes:
        choices: Empty for a number or free text.
        aliases: Other words that the tab's search finds it by.
        is_changed: Whether it differs from its default.
        recompiles: Whether compiled functions recompile after it changes.
        code: The line of plain torch that sets the present value.
        risks: Values that can make running code raise, each with the reason.
        note: Anything odd about the present value.
        failure: Why the last change from a page failed.
        pending: A value that a page asked for and that waits for a safe moment.
    """

    key: str
    value: Value | None
    default: Value
    choices: tuple[Value, ...]
    group: str
    label: str
    help: str
    aliases: str = ""
    is_common: bool = False
    is_changed: bool = False
    recompiles: bool = False
    code: str | None = None
    risks: tuple[tuple[Value, str], ...] = ()
    note: str | None = None
    failure: str | None = None
    pending: Value | None = None
    pending_until: str | None = None

    def shown_fields(self) -> dict[str, str]:
        shown = super().shown_fields()
        shown["value"] += " *" * self.is_changed
        return {name: shown[name] for name in ("key", "value", "default", "label")}


@dataclass(frozen=True, kw_only=True, repr=False)
class SettingChange(Row):
    """A change of one setting that was made, or that a plan would make.

    Attributes:
        risk: Why it could make running code raise.
    """

    key: str
    before: Value
    after: Value
    risk: str | None = None
