"""The demo workload, and a recording of it for machines with no GPU."""
