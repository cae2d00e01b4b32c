"""Kernel traces. `chrome` reads the events, `parse` makes `tables` of them, and `trace_analysis` and `page_data` use
those.
"""
