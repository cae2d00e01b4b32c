"""The data of the explorer's "What if" view, which `what_if.js` in the page draws."""

from typing import Any

from gpudash.analysis.allocator import prediction, ranking
from gpudash.analysis.snapshot.contents import Contents
from gpudash.figures.what_if import WhatIfChart
from gpudash.model.errors import UnavailableError

_MOST_ENTRIES_UNASKED = 200_000


def of_device(contents: Contents, device: int, total_bytes: int | None = None) -> dict[str, Any]:
    """Gives the ranking with its chart, or as `advice` alone why there is none."""
    if device not in contents.devices:
        return {"advice": f"The snapshot has nothing of cuda:{device}."}
    try:
        ranked = ranking.rank(contents.devices[device], prediction.check_total(total_bytes))
    except UnavailableError as error:
        return {"advice": str(error)}
    chart = WhatIfChart(ranked.predictors[0])
    rows = [
        {"cells": each.prediction.shown_fields(), "verdict": each.prediction.verdict, "traces": chart.replayed(each)}
        for each in ranked.predictors
    ]
    table = {"rows": rows, "basis": ranked.basis, "traces": chart.recorded(), "layout": chart.layout()}
    return {"advice": ranked.advice, "environment": ranked.environment, "table": table}


def for_offline_page(contents: Contents, *, is_asked_for: bool) -> dict[int, dict[str, Any]]:
    """Replaying a long history takes several times as long as the rest of an export, so it has to be asked for."""
    if is_asked_for or sum(found.history.last_moment for found in contents.devices.values()) <= _MOST_ENTRIES_UNASKED:
        return {device: of_device(contents, device) for device in contents.devices}
    advice = (
        f"A history of more than {_MOST_ENTRIES_UNASKED:,} entries is replayed for a saved page only on request. "
        "Save it with `gpudash inspect --what-if --html`, or with to_html(path, what_if=True)."
    )
    return {device: {"advice": advice} for device in contents.devices}
