"""IPython: cell hooks, and the channel into a busy kernel."""
