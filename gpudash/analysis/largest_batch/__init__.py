"""Finds the largest size at which a step fits, by replaying a few runs of it at other sizes."""
