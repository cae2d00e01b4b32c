"""Finds the names that hold GPU memory, and lets go of what Python and torch keep unasked.

`heap` finds the objects from which a tensor can be reached, `names` and `pieces` the user's names for them, and `reach`
the storages that each name keeps alive. `ledger` counts each storage once, and `scan` runs them all.
"""
