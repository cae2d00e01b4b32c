"""Gathers the evidence about an OOM from the live process, for `analysis/oom` to explain.

`situation` and `training` read the frames at the moment of failure, which is quick. `occupants` searches the heap
afterwards, and `graphs` reads the autograd graphs that it finds. `incident` keeps it all together.
"""
