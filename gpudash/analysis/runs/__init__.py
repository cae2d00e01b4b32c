"""Compares whole runs: the files of one run's ranks, and two runs."""
