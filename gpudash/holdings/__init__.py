"""Finds the names that hold GPU memory, and lets go of what Python and torch keep unasked.

`heap` finds the objects from which a tensor can be reached, `names` the user's names for them, `reach` the storages
that each name keeps alive, and `ledger` counts each storage once.
"""
