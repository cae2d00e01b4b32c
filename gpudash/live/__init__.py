"""The sampler, its history, and the sources that a dashboard can show."""
