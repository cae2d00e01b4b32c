"""Publishes this process, lists the published ones, and serves metrics to Prometheus."""
