"""The only code that touches torch, the GPU's driver and the interpreter's internals."""
