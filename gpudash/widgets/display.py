"""Displays a widget the moment that it is made, yet only once in that cell, whatever the cell then does with it."""

from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display
from ipywidgets.widgets import widget as ipywidgets_internals

from gpudash.notebook.cells import cells


def open_widgets() -> list[Any]:
    """ipywidgets 7 keeps them on the class, and 8 in its module."""
    registry = getattr(ipywidgets_internals, "_instances", None)
    return list((vars(ipywidgets_internals.Widget).get("widgets", {}) if registry is None else registry).values())


def _has_parent(widget: Any) -> bool:
    others = open_widgets()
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
        self._publisher: Any = None
        shell: Any = get_ipython()
        if hasattr(shell, "kernel"):
            self._publisher = shell.display_pub
            self._handle = _display_view(widget, display_id=True)
            cells.subscribe(self, on_end=self.settle)
            if hasattr(self._publisher, "register_hook"):
                self._publisher.register_hook(self._notice_clearing)

    def _notice_clearing(self, message: dict[str, Any]) -> dict[str, Any]:
        if message["msg_type"] == "clear_output":
            self._handle = None
        return message

    def display_again(self) -> None:
        """Not while it is on show in this cell, as for the cell's value or `display(show())`."""
        if self._handle is None:
            _display_view(self._widget)

    def yield_to_container(self) -> None:
        """Withdraws the early display if the widget has been put in a `VBox` or the like."""
        handle = self._handle
        if handle is not None and _has_parent(self._widget):
            self._handle = None
            handle.update({"text/plain": ""}, raw=True)

    def settle(self) -> None:
        self.yield_to_container()
        self._handle = None
        cells.unsubscribe(self)
        if hasattr(self._publisher, "unregister_hook"):
            self._publisher.unregister_hook(self._notice_clearing)
