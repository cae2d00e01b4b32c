"""The `gpudash` command. Each subcommand imports what it needs only when it runs."""

import sys
from pathlib import Path

import click

from gpudash.model.errors import GpudashError
from gpudash.model.units import printable
from gpudash.model.version import __version__

_INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def commands() -> None:
    """A live dashboard for PyTorch's GPU memory, streams and settings."""


@commands.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option("--port", type=click.IntRange(1, 65535), help="By default 8866, or the next that is free.")
@click.option("--token", help="The secret that opens the page. By default a random one.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def serve(file: Path | None, port: int | None, token: str | None, no_browser: bool) -> None:
    """Serve the dashboard on this machine's loopback address, or show the recording FILE."""
    from gpudash.cli import server  # noqa: PLC0415

    server.serve(file, port=port, token=token, open_browser=not no_browser)


@commands.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with sizes in bytes.")
def status(as_json: bool) -> None:
    """Print the GPUs, their load, versions, and what is wrong with the set-up."""
    from gpudash.cli import report  # noqa: PLC0415

    found = report.gather()
    click.echo(report.as_json(found) if as_json else report.as_text(found))


def _fail(message: str, status: int) -> None:
    click.echo(f"gpudash: {printable(message)}", err=True)
    sys.exit(status)


def main() -> None:
    try:
        commands(sys.argv[1:] or ["--help"], prog_name="gpudash", standalone_mode=False)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except GpudashError as error:
        _fail(str(error), 1)
    except click.Abort:
        sys.exit(_INTERRUPTED)
