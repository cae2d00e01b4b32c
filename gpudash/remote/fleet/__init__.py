"""Reads the ranks of many machines from Prometheus."""
