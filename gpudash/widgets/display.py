"""Displays a widget the moment that it is made, yet only once in that cell, whatever the cell then does with it."""

from typing import Any

from IPython.display import display
from ipywidgets.widgets import widget as ipywidgets_internals

from gpudash.notebook.cells import cells, current_shell


def _has_parent(widget: Any) -> bool:
    others = list(getattr(ipywidgets_internals, "_instances", {}).values())
    return any(
        isinstance(children := getattr(other, "children", None), tuple) and widget in children for other in others
    )


def _display_view(widget: Any, **options: Any) -> Any:
    data, metadata = widget._repr_mimebundle_()
    return display(data, metadata=metadata, raw=True, **options)


class EarlyDisplay:
    """Without it, a dashboard made at the top of a training cell would appear only when training had ended."""

    def __init__(self, widget: Any) -> None:
        self._widget = widget
        self._handle = None
        if hasattr(current_shell(), "kernel"):
            self._handle = _display_view(widget, display_id=True)
            cells.subscribe(self, on_end=self.settle)

    def display_again(self) -> None:
        """As the cell's value it is on show already. Otherwise it moves: `clear_output` may have come first."""
        if self._handle is None or not current_shell().displayhook.is_active:
            self._withdraw()
            _display_view(self._widget)

    def yield_to_container(self) -> None:
        """Withdraws the early display if the widget has been put in a `VBox` or the like."""
        if self._handle is not None and _has_parent(self._widget):
            self._withdraw()

    def _withdraw(self) -> None:
        handle, self._handle = self._handle, None
        if handle is not None:
            handle.update({"text/plain": ""}, raw=True)

    def settle(self) -> None:
        self.yield_to_container()
        self._handle = None
        cells.unsubscribe(self)
