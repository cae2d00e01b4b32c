"""The values that every layer passes around. Imports nothing else of ours, nor torch."""
