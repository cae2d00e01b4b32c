"""The only code that touches torch and NVML."""
