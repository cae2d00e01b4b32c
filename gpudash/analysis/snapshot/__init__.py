"""Allocator snapshots: torch's dicts become `tables`, `replay` turns those into lifetimes, and the rest asks of them.

A *moment* is a number of trace entries: moment 0 is before the first entry, and the last is the snapshot itself.
"""
