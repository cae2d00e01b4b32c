"""Displays a widget the moment that it is made, yet only once in that cell, whatever the cell then does with it."""

import importlib.util
from collections.abc import Callable
from typing import Any, ClassVar

from IPython.core.getipython import get_ipython
from IPython.display import display, update_display
from ipywidgets.widgets import widget as ipywidgets_internals

from gpudash.model.errors import UnavailableError
from gpudash.model.updates import Update
from gpudash.notebook.cells import cells, is_served
from gpudash.widgets import still

_DOCKED = {"text/plain": "The dashboard is in JupyterLab's side panel.\nIn any other host, leave out dock=True."}


def open_widgets() -> list[Any]:
    """Lists the kernel's widgets, which ipywidgets 7 keeps on the class and 8 in its module."""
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


class _Clearings:
    """Tells its listeners when the cell's output is cleared. An older ipykernel runs no display hook for that."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[], None]] = []
        self._publisher: Any = None

    def listen(self, publisher: Any, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)
        if self._publisher is None:
            self._publisher, publisher.clear_output = publisher, self._clear_output

    def forget(self, listener: Callable[[], None]) -> None:
        self._listeners = [each for each in self._listeners if each != listener]
        if self._publisher is not None and not self._listeners:
            vars(self._publisher).pop("clear_output", None)
            self._publisher = None

    def _clear_output(self, *args: Any, **kwargs: Any) -> None:
        type(self._publisher).clear_output(self._publisher, *args, **kwargs)
        for listener in self._listeners:
            listener()


_clearings = _Clearings()


class EarlyDisplay:
    """The display of a widget at the moment that it is made.

    Without it, a dashboard made at the top of a training cell would appear only when training had ended.
    """

    def __init__(self, widget: Any, *, is_docked: bool) -> None:
        self._widget = widget
        self._handle = None
        shell: Any = get_ipython()
        if hasattr(shell, "kernel"):
            self._handle = (
                display(_DOCKED, raw=True, display_id=True) if is_docked else _display_view(widget, display_id=True)
            )
            cells.subscribe(self, on_end=self.settle)
            _clearings.listen(shell.display_pub, self._notice_clearing)

    def _notice_clearing(self) -> None:
        self._handle = None

    def display_again(self) -> bool:
        """Displays the widget, unless this cell already shows it, as for the cell's value. Gives whether it did."""
        if is_new := self._handle is None:
            _display_view(self._widget)
        return is_new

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
        _clearings.forget(self._notice_clearing)


class StillDisplay:
    """The summary under each display of a dashboard. It is brought up to date at the end of a cell that changes it."""

    def __init__(self, read: Callable[[], Update], model_id: str) -> None:
        self._read, self._model_id = read, model_id
        self._rows: list[list[str]] | None = None

    def display(self) -> None:
        if hasattr(get_ipython(), "kernel") and not is_served():
            update = self._read()
            self._rows = still.rows_of(update)
            display(still.bundle(update, self._model_id), raw=True, display_id=self._model_id)

    def refresh(self) -> None:
        if self._rows is not None and (rows := still.rows_of(update := self._read())) != self._rows:
            self._rows = rows
            update_display(still.bundle(update, self._model_id), raw=True, display_id=self._model_id)


class Dock:
    """A panel beside the notebook in JupyterLab. There is one at a time, so running a cell again replaces it."""

    _latest: ClassVar["Dock | None"] = None

    @staticmethod
    def check_installed() -> None:
        if not importlib.util.find_spec("sidecar"):
            raise UnavailableError("dock=True needs sidecar. Run `pip install sidecar`, and reload JupyterLab's page.")

    def __init__(self, widget: Any) -> None:
        from sidecar import Sidecar  # noqa: PLC0415 - an optional dependency

        self._widget: Any = widget
        if Dock._latest:
            Dock._latest._widget.close()
        Dock._latest = self
        self._panel = Sidecar(title="gpudash", anchor="split-right")
        data, metadata = widget._repr_mimebundle_()
        # Not `with`, whose capture of the output would wait for a busy kernel.
        self._panel.outputs = ({"output_type": "display_data", "data": data, "metadata": metadata},)

    def close(self) -> None:
        if Dock._latest is self:
            Dock._latest = None
        self._panel.close()
        self._panel.layout.close()
