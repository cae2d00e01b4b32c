"""An earlier name of `memory_usage`, kept so that results which were pickled under it still load."""

from gpudash.model.memory_usage import Advice, Breakdown, Finding, Holder, Part, Pin

__all__ = ["Advice", "Breakdown", "Finding", "Holder", "Part", "Pin"]
