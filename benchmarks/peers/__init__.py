"""Other tools, each run by the Python of an environment of their own, `.peers`."""
