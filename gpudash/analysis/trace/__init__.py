"""Kernel traces. `chrome` reads the events, `parse` makes `tables` of them, and `answers` and `scene` use those."""
