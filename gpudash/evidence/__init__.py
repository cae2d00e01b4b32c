"""Gathers the evidence about an OOM from the live process, for `analysis/oom` to explain.

`situation` reads the frames at the moment of failure, which is quick. The heap is searched afterwards: `observations`
reads the objects there, and `occupants` gives each block a use and a holder. `incident` keeps it all together.
`step_runner` gathers the evidence for `analysis/largest_batch` in the same way.
"""
