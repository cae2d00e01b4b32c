"""Runs the `gpudash` command, for `python -m gpudash`."""

from gpudash.cli.main import main

main()
