"""Other processes: publishing this one, attaching to one, and metrics for Prometheus."""
