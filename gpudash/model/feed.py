"""An earlier name of `updates`, kept so that results which were pickled under it still load."""

from gpudash.model.updates import Mark, Span

__all__ = ["Mark", "Span"]
