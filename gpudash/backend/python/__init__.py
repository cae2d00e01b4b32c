"""The interpreter and IPython: threads, descriptors, garbage collection, and where cells keep their outputs."""
