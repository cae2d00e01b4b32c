"""The short pages that `gpudash serve` shows in place of Jupyter's, whose advice does not apply to it."""

import html
from collections.abc import Callable

from gpudash.model.errors import GpudashError

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<link rel="icon" href="data:,">
<title>gpudash</title>
<style>:root { color-scheme: light dark } body { max-width: 40em; margin: 15vh auto; padding: 0 16px;
font: 15px/1.5 system-ui, sans-serif } input, button { font: inherit }</style>
"""
_FORM = """<p>Open the whole address that <code>gpudash serve</code> printed, which ends in
<code>?token=…</code>, or paste that token here. If it is refused or you have lost it,
stop the command and run it again.</p>
<form action="{{ base_url }}"><label>Token <input name="token" type="password" autofocus></label> <button>Open</button>
</form>"""
_FAILED = """<h1>gpudash could not show this page</h1>
<p>{{ status_code }} {{ status_message }}. <a href="{{ base_url }}">Open the dashboard again</a>. If that fails too, the
terminal that runs <code>gpudash serve</code> has the cause.</p>"""

TEMPLATES = {
    "login.html": f"{_PAGE}<h1>This gpudash page needs its token</h1>{_FORM}",
    "logout.html": f"{_PAGE}<h1>You have signed out of gpudash</h1>{_FORM}",
    "error.html": _PAGE + _FAILED,
    "404.html": _PAGE + _FAILED,
}
"""Jinja templates, by the names under which Jupyter and Voila look for theirs."""


def show_or_explain(show: Callable[[], object]) -> None:
    """Runs in a page's kernel. If the file has gone or changed since the server started, the page says so."""
    from IPython.display import HTML, display  # noqa: PLC0415

    try:
        show()
    except GpudashError as error:
        advice = "Put the file back and reload this page, or run <code>gpudash serve</code> again with another."
        title = "<h1>gpudash cannot open its file</h1>"
        display(HTML(f'<div class="gpudash-refusal">{title}<p>{html.escape(str(error))}</p><p>{advice}</p></div>'))
