"""One colour per meaning, after Okabe and Ito's colour-blind-safe set. Each reads on light and on dark."""

COLORS = {
    "allocated": "#2b8fd4",
    "reserved": "#e69f00",
    "driver": "#8d96a3",
    "busy": "#009e73",
    "power": "#cc79a7",
    "trouble": "#d55e00",
    "copy": "#56b4e9",
    "memset": "#d9c825",
    "collective": "#b07ad6",
}

SITE_COLORS = ["#77aadd", "#ee8866", "#44bb99", "#eedd88", "#ffaabb", "#99ddff", "#bbcc33", "#aaaa00", "#b4bac3"]
"""For call sites, the last for all the smaller ones. Paul Tol's light set, which is made to carry dark labels."""


def translucent(meaning: str, alpha: float) -> str:
    red, green, blue = bytes.fromhex(COLORS[meaning][1:])
    return f"rgba({red},{green},{blue},{alpha})"


TRACE_KINDS = {
    "Kernel": "busy",
    "Collective": "collective",
    "Copy": "copy",
    "Memset": "memset",
    "Operator": "driver",
    "Host waits": "trouble",
}
"""The label and the colour of each bar of a trace, in the order of `analysis.trace.tables.Kind`."""

PHASE_COLORS = {
    "data": COLORS["reserved"],
    "copy": COLORS["copy"],
    "forward": COLORS["busy"],
    "backward": COLORS["allocated"],
    "optimizer": COLORS["power"],
    "communication": COLORS["collective"],
    "checkpoint": COLORS["trouble"],
    "compile": COLORS["memset"],
    "other": COLORS["driver"],
}

USE_COLORS = {
    "parameters": "allocated",
    "gradients": "power",
    "optimizer state": "reserved",
    "activations": "busy",
    "KV cache": "collective",
    "other": "driver",
}
"""The colour of each use of memory. `static/memory/uses.js` has the same."""
