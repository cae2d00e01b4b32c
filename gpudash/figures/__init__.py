"""The traces and layout of each chart."""
