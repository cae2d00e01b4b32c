"""An earlier name of `memory_usage` and `oom`, kept so that results which were pickled under it still load."""

from gpudash.model.memory_usage import Breakdown, Finding, Holder, Part, Pin
from gpudash.model.oom import Advice

__all__ = ["Advice", "Breakdown", "Finding", "Holder", "Part", "Pin"]
