"""The `gpudash` command. Each subcommand imports what it needs only when it runs."""

import io
import sys
from pathlib import Path
from typing import Any

import click

from gpudash.model.errors import GpudashError
from gpudash.model.units import printable
from gpudash.model.version import __version__

_REGRESSED, _INTERRUPTED = 3, 130


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def commands() -> None:
    """A live dashboard for PyTorch's GPU memory, streams and settings."""


@commands.command()
@click.argument("files", nargs=-1, type=click.Path(path_type=Path))
@click.option("--prometheus", metavar="URL", help="Show the ranks that this Prometheus server scrapes.")
@click.option("--port", type=click.IntRange(1, 65535), help="By default 8866, or the next that is free.")
@click.option("--token", envvar="GPUDASH_TOKEN", help="The secret that opens the page. By default a random one.")
@click.option("--base-url", default="/", help="The path at which browsers reach the page, behind a proxy.")
@click.option("--prefix-stripped", is_flag=True, help="The proxy takes that path off before it passes a request on.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("--read-only", is_flag=True, help="Refuse every change, to this page's kernel and to any job.")
def serve(files: tuple[Path, ...], no_browser: bool, **options: Any) -> None:
    """Serve the dashboard, or recordings, snapshots or traces, on loopback.

    FILES is one file, or those of many ranks: a folder, a pattern, or the name given to `gpudash run --record`.
    """
    from gpudash.cli import server  # noqa: PLC0415

    server.serve([each.expanduser() for each in files], open_browser=not no_browser, **options)


# It has no short option, since click would find `-h` among the letters of Python's `-mbench`.
@commands.command(
    context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True, "help_option_names": ["--help"]}
)
@click.option("--record", type=click.Path(path_type=Path), help="Record to this file; ranks add .rankN to its name.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier recording of that name, and those of its ranks.")
@click.option("--read-only", is_flag=True, help="Refuse every change from a viewer.")
@click.option("--quiet", is_flag=True, help="Print no report when the script dies of an out-of-memory error.")
@click.option("--summary", is_flag=True, help="Print the step time and where it went when the script ends.")
@click.option("--metrics-port", type=click.IntRange(1, 65535), help="Serve Prometheus metrics on it + the local rank.")
@click.option("--metrics-host", default="127.0.0.1", show_default=True, help="The address for metrics.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...], record: Path | None, overwrite: bool, **options: Any) -> None:
    """Run COMMAND so that it can be watched.

    COMMAND is `train.py ARGS`, `-m package.module ARGS`, or a program such as `torchrun ARGS`.
    """
    if command[0] == "-h":
        click.echo(click.get_current_context().get_help())
        return
    if command[0].startswith("--"):
        raise click.NoSuchOption(command[0])
    from gpudash.cli import launch, watched  # noqa: PLC0415

    path = str(record.expanduser().absolute()) if record else None
    launch.run(command, watched.Options(record=path, **options), overwrite=overwrite)


@commands.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--overwrite", is_flag=True, help="Replace OUT if it exists.")
def export(file: Path, out: Path, overwrite: bool) -> None:
    """Write every sample, step and mark of the recording FILE to OUT, as CSV."""
    from gpudash.cli import export  # noqa: PLC0415

    if flaw := export.export(file, out, overwrite=overwrite):
        click.echo(f"gpudash: {printable(str(file))} is incomplete, because {printable(flaw)}.", err=True)


@commands.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with sizes in bytes and every row.")
@click.option("--html", type=click.Path(path_type=Path), help="Write the explorer to this file, which works offline.")
@click.option("--since", type=click.Path(path_type=Path), help="Also show what grew since this earlier snapshot.")
@click.option("--overwrite", is_flag=True, help="Replace the HTML file if it exists.")
@click.option("--what-if", is_flag=True, help="Rank the allocator's settings, by replaying a snapshot's history.")
@click.option("--gpu-gib", type=float, help="With --what-if, predict for a GPU of this many GiB.")
def inspect(files: tuple[Path, ...], **options: Any) -> None:
    """Summarize an allocator snapshot, a profiler trace or a recording.

    FILES is one file, or those of many ranks: a folder, a pattern, or the name given to `gpudash run --record`.
    """
    from gpudash.cli import inspection  # noqa: PLC0415

    inspection.inspect(*(each.expanduser() for each in files), **options)


@commands.command()
@click.argument("a", type=click.Path(path_type=Path))
@click.argument("b", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with sizes in bytes and every row.")
@click.option("--html", type=click.Path(path_type=Path), help="Also write the comparison to this page.")
@click.option("--overwrite", is_flag=True, help="Replace the HTML file if it exists.")
@click.option("--fail-above", metavar="5%", help="Exit with status 3 if memory or time rose by more than this.")
def diff(a: Path, b: Path, **options: Any) -> None:
    """Say what changed from the recording, snapshot or trace A to B."""
    from gpudash.cli import diff  # noqa: PLC0415

    if regressions := diff.diff(a, b, **options):
        _fail(f"The check failed. {' '.join(regressions)}", _REGRESSED)


@commands.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with sizes in bytes.")
@click.option("--markdown", is_flag=True, help="Print Markdown, for a bug report.")
@click.option("--brief", is_flag=True, help="Leave out what needs torch imported, which takes seconds.")
def status(as_json: bool, markdown: bool, brief: bool) -> None:
    """Print the system, the GPUs, the jobs and what is wrong."""
    if as_json and markdown:
        raise click.UsageError("Choose one of --json and --markdown.")
    from gpudash.cli import status as report  # noqa: PLC0415

    render = report.as_json if as_json else report.as_markdown if markdown else report.as_text
    click.echo(render(report.gather(with_system=not brief)))


@commands.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--device", type=click.IntRange(0), default=0, show_default=True, help="The GPU, by CUDA's index.")
@click.option("--fill-memory", is_flag=True, help="Also fill the GPU for a moment, which can make another job fail.")
def selftest(as_json: bool, device: int, fill_memory: bool) -> None:
    """Check that this machine's driver behaves as gpudash assumes."""
    from gpudash.selftest import checks, runner  # noqa: PLC0415

    report = runner.run(checks.Target(device, may_fill=fill_memory))
    click.echo(report.as_json() if as_json else report.as_text())
    if report.has_failed:
        sys.exit(1)


def _fail(message: str, status: int) -> None:
    click.echo(f"gpudash: {printable(message.replace('overwrite=True', '--overwrite'))}", err=True)
    sys.exit(status)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal in Latin-1 lacks some of the characters that we print
        sys.stdout.reconfigure(errors="replace")
    try:
        commands(sys.argv[1:] or ["--help"], prog_name="gpudash", standalone_mode=False)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except GpudashError as error:
        _fail(str(error), 1)
    except click.Abort:
        sys.exit(_INTERRUPTED)
