"""The calls of `gpudash.runtime`."""
