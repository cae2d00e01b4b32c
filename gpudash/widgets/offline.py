"""A snapshot's explorer as one HTML file, which needs no kernel and no network."""

import base64
import html

from gpudash.analysis.snapshot import scene
from gpudash.analysis.snapshot.contents import Contents
from gpudash.widgets import wire

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline' blob:; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>{title} - gpudash</title>
<style>:root {{ color-scheme: light dark }} body {{ max-width: 1800px; margin: 0 auto; padding: 8px 16px }}</style>
<main>Loading. This page needs JavaScript.</main>
<script type="text/plain" id="assets">{assets}</script>
<script type="text/plain" id="scene">{scene}</script>
<script type="module">
{loader}
await showOffline();
</script>
"""


def page(contents: Contents, earlier: Contents | None = None) -> bytes:
    """All that the snapshot says goes in as base64, so none of it can be read as markup."""
    packed = {"assets": wire.assets(), "scene": scene.pack(contents, earlier)}
    encoded = {name: base64.b64encode(data).decode() for name, data in packed.items()}
    return _PAGE.format(title=html.escape(contents.name), loader=wire.LOADER, **encoded).encode(errors="replace")
