"""Follows a training loop: times its steps, samples its stack, and publishes what they show."""
