"""Makes the rows that every kind of comparison of two runs has."""

from collections.abc import Mapping
from typing import Literal

from gpudash.model.run_diff import Change, SetupChange, Unit
from gpudash.model.settings import Value
from gpudash.model.units import counted


def change(
    name: str,
    unit: Unit,
    before: float | None,
    after: float | None,
    *,
    why_unknown: str = "",
    margin_share: float | None = None,
    is_checked: bool = False,
) -> Change:
    """A change that is within `margin_share` is no measurable one."""
    if before is None or after is None:
        missing = {side: why_unknown for side, value in {"before": before, "after": after}.items() if value is None}
        return Change(name=name, unit=unit, before=before, after=after, is_checked=is_checked, missing=missing)
    outcome: Literal["higher", "lower", "no measurable change"] = "higher" if after > before else "lower"
    return Change(
        name=name,
        unit=unit,
        before=before,
        after=after,
        change_share=after / before - 1 if before else None if after else 0.0,
        margin_share=margin_share,
        outcome=outcome if abs(after - before) > (margin_share or 0) * before else "no measurable change",
        is_checked=is_checked,
    )


def differences(before: Mapping[str, Value | None], after: Mapping[str, Value | None]) -> list[SetupChange]:
    """Lists only what both runs have a value of, since the rest may just not have been read."""
    pairs = ((name, before[name], after.get(name)) for name in before)
    return [
        SetupChange(name=name, before=old, after=new)
        for name, old, new in pairs
        if old is not None and new is not None and old != new
    ]


def basis_of(before: int, after: int) -> str:
    return f"Times are for one step, from {counted(before, 'step')} of the first run and {after:,} of the second."


def new_ooms(before: int, after: int) -> list[str]:
    return ["The second run ran out of memory, and the first did not."] if after and not before else []
