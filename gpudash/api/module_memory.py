"""Says how much memory each module of a model takes in a step."""

import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gpudash.api.connecting import connect
from gpudash.backend.torch import module_meter
from gpudash.commands.table import LONGEST_WAIT_SECONDS, MeasureModules
from gpudash.model.errors import InvalidArgumentError, briefly
from gpudash.model.module_memory import MeasuredModules, ModuleUsage
from gpudash.model.result import Results
from gpudash.model.text_tables import table
from gpudash.sampling.module_memory import of_call

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_HOW_TO_READ = "A line includes those under it, and a folded line all the modules that it stands for."


class ModuleMemory(Results[ModuleUsage]):
    """A row for each module, in the order of `named_modules()`. `result["lm_head"]` picks one by its name.

    It prints as a tree, with repeated blocks folded and modules that take no memory left out.
    """

    def __init__(self, measured: MeasuredModules) -> None:
        super().__init__(measured.rows, measured.note)
        self._tree = measured.tree

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, str):
            return super().__getitem__(index)
        if (row := next((each for each in self if each.name == index), None)) is None:
            raise InvalidArgumentError(f"There is no module {briefly(index)}. Names are as in named_modules().")
        return row

    def plot(self) -> "Figure":
        """Draws the tree, with a bar for each line.

        Returns:
            A plotly figure.
        """
        from gpudash.figures.module_memory import plot  # noqa: PLC0415 - printing needs no plotly

        return plot(self._tree)

    def _table(self, style: str) -> str:
        rows = [line.shown_fields() for line in self._tree]
        text = table([list(row.values()) for row in rows], list(rows[0]), style)
        # Jupyter aligns a table's cells to the right, which would hide the depth of each line.
        return text.replace("<tr><td>", '<tr><td style="text-align: left">') if style == "html" else text

    def _footnotes(self) -> list[str]:
        return list(filter(None, [_HOW_TO_READ, self.note]))


def module_memory(model: Any, step: Callable[[], object]) -> ModuleMemory:
    """Runs one step, and measures each module's parameters, gradients, optimizer state and activations.

    The step is your real one, so it changes the weights and the optimizer's state. No hook is left afterwards.

    Args:
        model: An `nn.Module`, on any device.
        step: A function of no arguments that runs the forward pass, and usually backward and the optimizer's step.

    Returns:
        A row for each module, with sizes in bytes. It prints as a tree, and has `plot()`.

    Raises:
        InvalidArgumentError: `model` is no module, or `step` cannot be called.
    """
    if not module_meter.is_module(model):
        raise InvalidArgumentError(f"model takes an nn.Module, not {briefly(model)}.")
    if not callable(step):
        raise InvalidArgumentError(f"step takes a function that runs one step, not {briefly(step)}. Leave out its ().")
    return ModuleMemory(of_call(model, step))


def next_step_module_memory(*, source: int | None = None, timeout_seconds: float = 120) -> ModuleMemory:
    """Measures the next whole step of a loop that runs on another thread or in a published process.

    Args:
        source: A published process's pid, to ask in place of this process.
        timeout_seconds: How long to wait for the step, up to 500.

    Returns:
        The same as `module_memory`, for the models that the step calls.

    Raises:
        UnavailableError: No step came in time, the process uses `torch.compile`, or its torch is older than 2.8.
        InvalidArgumentError: `timeout_seconds` is out of range.
        UnknownJobError: No process of this user is published under that pid.
        ReadOnlyError: The process was published read-only.
    """
    if not (isinstance(timeout_seconds, numbers.Real) and 0 < timeout_seconds <= LONGEST_WAIT_SECONDS):
        raise InvalidArgumentError(
            f"timeout_seconds takes a number above 0 and up to {LONGEST_WAIT_SECONDS}, not {briefly(timeout_seconds)}."
        )
    with connect(source) as client:
        return ModuleMemory(client.send(MeasureModules(timeout_seconds=float(timeout_seconds))))
