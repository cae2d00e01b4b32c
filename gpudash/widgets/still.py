"""The few lines that stand in for a dashboard where it cannot run: in a reopened notebook, or on GitHub."""

import html
import time

from gpudash.model.gpu import device_label
from gpudash.model.text_tables import table
from gpudash.model.units import format_field, printable
from gpudash.model.updates import Update

_RUN_AGAIN = "Run this cell again to see the gpudash dashboard. A saved notebook keeps only this summary."
_COLUMNS = {"Allocated": "allocated_bytes", "Peak": "peak_allocated_bytes", "Reserved": "reserved_bytes"}
_MOST_GPUS = 8
# Where the notebook is trusted, this hides the "model not found" that Jupyter puts in the widget's place.
_STYLE = (
    "<style>.jp-OutputArea-child:has(+ .jp-OutputArea-child .gpudash-still)"
    ":has(.jp-OutputArea-output.jupyter-widgets):not(:has(.jp-OutputArea-output *)){display:none}</style>"
)


def rows_of(update: Update) -> list[list[str]]:
    """Gives a row for each GPU that the process has allocated on, or for all if it has used none."""
    rows = []
    for device in update.parts.get("devices", ()):
        memory = update.parts.get(f"memory/{device.key}")
        figures = [format_field(field, getattr(memory, field, None)) for field in _COLUMNS.values()]
        row = [device_label(device), device.name or "", *figures, str(update.parts.get(f"ooms/{device.key}", 0))]
        rows.append((bool(getattr(memory, "peak_reserved_bytes", None)), row))
    return ([row for is_used, row in rows if is_used] or [row for _, row in rows])[:_MOST_GPUS]


def bundle(update: Update, model_id: str) -> dict[str, str]:
    """Gives the summary as text and as HTML. `loader.js` hides the HTML while that dashboard is shown."""
    rows, headings = rows_of(update), ["GPU", "Name", *_COLUMNS, "OOMs"]
    subject = getattr(update.parts.get("origin"), "description", "gpudash").replace("This kernel", "A kernel")
    caption = printable(f"{subject}, as of {time.strftime('%Y-%m-%d %H:%M', time.localtime(update.now))}.")
    plain, marked_up = (table(rows, headings, style) if rows else "" for style in ("plain", "html"))
    body = f"<p><b>{_RUN_AGAIN}</b><br>{html.escape(caption)}</p>{marked_up}"
    return {
        "text/plain": f"{_RUN_AGAIN}\n{caption}\n{plain}".rstrip(),
        "text/html": f'<div class="gpudash-still gpudash-still-{model_id}">{_STYLE}{body}</div>',
    }
