"""What travels to a page as bytes: the page's own code, and updates. Both are deflated JSON."""

import functools
import hashlib
import importlib.util
import zlib
from pathlib import Path

from gpudash.figures.charts import CHARTS
from gpudash.figures.palette import COLORS, SITE_COLORS, TRACE_KINDS
from gpudash.model.errors import UnavailableError
from gpudash.model.feed import DETAIL_SECONDS, TIERS
from gpudash.model.result import to_json

_STATIC = Path(__file__).with_name("static")
_SMALL_BYTES = 1 << 15
LOADER = (_STATIC / "loader.js").read_text(encoding="utf-8")


def pack(value: object) -> bytes:
    text = to_json(value)
    if len(text) > _SMALL_BYTES:
        return zlib.compress(text, 4)  # twice as fast as the default, and 4% larger
    # By default zlib sets up 256 kB of tables, which takes longer than packing an update does.
    packer = zlib.compressobj(1, wbits=12, memLevel=4)
    return packer.compress(text) + packer.flush()


def _plotly_js() -> str:
    """Found without importing plotly, which would import numpy and more into the user's kernel."""
    spec = importlib.util.find_spec("plotly")
    if spec is None or spec.origin is None:
        raise UnavailableError("The dashboard needs plotly. Install it with: pip install plotly")
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8")


@functools.cache
def assets() -> bytes:
    """About 1.5 MB, nearly all of it plotly.js. A page needs it once, however many dashboards it has."""
    # Modules go by their file name alone, so no two may share one.
    return pack(
        {
            "plotly": _plotly_js(),
            "modules": {path.name: path.read_text(encoding="utf-8") for path in sorted(_STATIC.rglob("*.js"))},
            "css": "\n".join(path.read_text(encoding="utf-8") for path in sorted(_STATIC.rglob("*.css"))),
            "charts": CHARTS,
            "colors": COLORS,
            "siteColors": SITE_COLORS,
            "traceKinds": list(TRACE_KINDS.items()),
            "keptSeconds": {0: DETAIL_SECONDS} | dict(TIERS),
        }
    )


@functools.cache
def assets_id() -> str:
    return hashlib.sha256(assets()).hexdigest()[:12]
