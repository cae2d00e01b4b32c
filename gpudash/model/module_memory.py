"""A step's memory, module by module."""

from dataclasses import dataclass

from gpudash.model.result import Row
from gpudash.model.units import format_bytes

SIZES = {
    "parameter_bytes": "parameters",
    "gradient_bytes": "gradients",
    "optimizer_bytes": "optimizer state",
    "activation_bytes": "activations",
}
"""The sizes that a module has, each with its words."""


@dataclass(frozen=True, kw_only=True, repr=False)
class ModuleUsage(Row):
    """The memory of one module, with that of all the modules inside it.

    A tensor that two modules share counts once, under the first.

    Attributes:
        name: As in `named_modules()`, so the model itself has "".
        kind: Its class.
        optimizer_bytes: The optimizer's state for its parameters.
        activation_bytes: What it saves for backward, apart from parameters and buffers.
    """

    name: str
    kind: str
    parameter_bytes: int
    gradient_bytes: int
    optimizer_bytes: int
    activation_bytes: int

    @property
    def total_bytes(self) -> int:
        """The four sizes together."""
        return sum(getattr(self, name) for name in SIZES)


@dataclass(frozen=True, kw_only=True, repr=False)
class TreeLine(Row):
    """One line of the tree, which stands for a module or for several that are alike.

    Attributes:
        label: The last part of the name and the class, as in "0-11 (12 x Block)".
        copies: How many modules of the whole model the line stands for.
        each: The first of them.
    """

    depth: int
    label: str
    copies: int
    each: ModuleUsage

    def shown_fields(self) -> dict[str, str]:
        sizes = {words: getattr(self.each, name) * self.copies for name, words in SIZES.items()}
        # A table would strip leading spaces.
        return {"module": "· " * self.depth + self.label} | {
            words: format_bytes(size) if size else "-" for words, size in sizes.items()
        }


@dataclass(frozen=True, kw_only=True)
class MeasuredModules:
    """The rows of one step, and the same as a tree with repeated blocks folded."""

    rows: list[ModuleUsage]
    tree: list[TreeLine]
    note: str | None
