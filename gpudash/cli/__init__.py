"""The `gpudash` command."""
