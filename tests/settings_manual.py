"""`python -m tests.settings_manual` writes the table in docs/settings.md from the table of settings."""

import re

from gpudash.backend.settings import values
from gpudash.backend.settings.table import PRESETS, SPECS
from tests.support import ROOT

PATH = ROOT / "docs/settings.md"
# Their default is set by naming nothing, which would show nothing.
_EXAMPLES = {
    "allocator.max_split_size_mb": 512,
    "allocator.garbage_collection_threshold": 0.8,
    "allocator.roundup_power2_divisions": 4,
}


def _row(spec):
    defaults = {key: each.default for key, each in SPECS.items()}
    signs = " †" * spec.between_steps + " ⟳" * spec.recompiles + " ‡" * spec.needs_cuda
    takes = "a bool" if spec.choices == (False, True) else values.takes(spec)
    takes += f". From torch {spec.feature.since}" if spec.feature else ""
    example = _EXAMPLES.get(spec.key, spec.default)
    if spec.key.endswith("_split_k"):
        example = defaults[spec.key.removesuffix("_split_k")] = False
    code = spec.access.code(example, defaults)
    return f"| `{spec.key}`{signs} | `{spec.default!r}`; {takes} | {spec.help} | `{code}` |"


def current_text():
    keys = ["| Key | Default, and values | What it trades | In plain torch |", "|---|---|---|---|"]
    presets = ["| Preset | Sets |", "|---|---|"]
    presets += [
        f"| `{name}` | {', '.join(f'`{key}={value!r}`' for key, value in targets.items())} |"
        for name, targets in PRESETS.items()
    ]
    tables = iter(["\n".join(presets), "\n".join([*keys, *map(_row, SPECS.values())])])
    return re.sub(
        r"(?s)(<!-- generated -->\n).*?(<!-- end -->)",
        lambda found: f"{found[1]}{next(tables)}\n{found[2]}",
        PATH.read_text(),
    )


if __name__ == "__main__":
    PATH.write_text(current_text())
