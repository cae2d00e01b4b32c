"""Torch's switches: `table` lists them, `values` reads and checks them, and `changes` writes them."""
