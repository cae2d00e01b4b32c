"""`gpudash diff`: compares two runs, and fails if the second is worse."""

import json
import re
from pathlib import Path

import click

from gpudash.api.run_diff import diff_runs
from gpudash.cli.outputs import check_replaceable
from gpudash.files import rank_names
from gpudash.model.errors import InvalidArgumentError, briefly


def _share(text: str) -> float:
    """The sign is required, since 0.05 could mean 5% as well as 0.05%."""
    if not (found := re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?|\.\d+)\s*%\s*", text)):
        raise InvalidArgumentError(f"--fail-above takes a percentage with its sign, such as 5%, not {briefly(text)}.")
    return float(found[1]) / 100


def diff(a: Path, b: Path, *, as_json: bool, html: Path | None, overwrite: bool, fail_above: str | None) -> list[str]:
    """Prints the comparison, and gives the regressions if a check was asked for."""
    above = None if fail_above is None else _share(fail_above)
    if html:
        check_replaceable(html, inputs=rank_names.find([a.expanduser(), b.expanduser()]).paths, overwrite=overwrite)
    found = diff_runs(a, b)
    regressions = None if above is None else found.regressions(above)
    if html:
        found.to_html(html, overwrite=overwrite)
    click.echo(json.dumps(found.to_dict() | {"regressions": regressions}, indent=2) if as_json else repr(found))
    return regressions or []
