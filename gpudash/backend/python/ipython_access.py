"""Where IPython keeps cells' names, their outputs and the last exception. It never imports IPython."""

import builtins
import linecache
import sys
from typing import Any

_UNDERSCORES = ("_", "__", "___")
_LAST_ERROR = ("last_exc", "last_value", "last_traceback", "last_type")


def current_shell() -> Any:
    """The IPython shell, or `None`."""
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def cell_names() -> dict[str, str]:
    """A cell's frames have the name of a temporary file."""
    if not (shell := current_shell()):
        return {}
    numbers = getattr(shell.compile, "_filename_map", None)
    numbers = _numbers_by_code(shell) if numbers is None else dict(numbers)
    return {file: f"In[{number}]" for file, number in numbers.items()}


def _numbers_by_code(shell: Any) -> dict[str, int]:
    """Gives the cell number of each of IPython's files.

    IPython 7 does not keep the numbers of its files, so each file's code is looked up among the inputs.
    """
    inputs = {code.strip(): number for number, code in enumerate(shell.history_manager.input_hist_parsed)}
    files = {file: "".join(lines).strip() for _, _, lines, file in list(vars(linecache)["_ipython_cache"].values())}
    return {file: inputs[code] for file, code in files.items() if code in inputs}


def cells_run() -> int:
    """A cell counts once its `pre_run_cell` hooks have run. When `execution_count` moves varies by version."""
    return len(current_shell().history_manager.input_hist_raw) - 1


def own_objects() -> list[object]:
    """Gives IPython's own objects, through which everything in a kernel reaches everything else."""
    if not (shell := current_shell()):
        return []
    return [shell, shell.user_ns, shell.user_ns_hidden, shell.displayhook, _out(shell), getattr(shell, "kernel", None)]


def _out(shell: Any) -> dict[int, object]:
    cache: dict[int, object] = shell.history_manager.output_hist
    return cache


def output_names() -> list[str]:
    """The variables that IPython has set to outputs. One that the user has assigned since is theirs."""
    if not (shell := current_shell()):
        return []
    ours, namespace = shell.user_ns_hidden, shell.user_ns
    names = [*_UNDERSCORES, *(f"_{number}" for number in _out(shell))]
    return [name for name in names if name in namespace and namespace[name] is ours.get(name, ours)]


def outputs() -> dict[str, object]:
    if not (shell := current_shell()):
        return {}
    named = {f"Out[{number}]": value for number, value in _out(shell).items()}
    return named | {name: shell.user_ns[name] for name in output_names()}


def forget_outputs() -> None:
    """Drops IPython's cache of cells' outputs. `displayhook.flush()` would also overwrite a `_` of the user's own."""
    if not (shell := current_shell()):
        return
    for name in output_names():
        del shell.user_ns[name]
    for name in (*_UNDERSCORES, *(f"_{number}" for number in _out(shell))):
        shell.user_ns_hidden.pop(name, None)
    for name in _UNDERSCORES:
        setattr(shell.displayhook, name, "")
        if name not in shell.user_ns and name not in vars(builtins):
            shell.push({name: ""}, interactive=False)
    _out(shell).clear()
    if shell.last_execution_result:
        shell.last_execution_result.result = None


def _error_places() -> list[tuple[object, str]]:
    places: list[tuple[object, str]] = [(sys, name) for name in _LAST_ERROR]
    if shell := current_shell():
        result = shell.last_execution_result
        places += [(shell.InteractiveTB, "tb"), (shell.SyntaxTB, "last_syntax_error")]
        places += [(result, "error_in_exec"), (result, "error_before_exec"), (shell.InteractiveTB, "pdb")]
    return [(owner, name) for owner, name in places if getattr(owner, name, None) is not None]


def stored_errors() -> list[object]:
    """Exceptions, tracebacks, and the debugger that `%debug` left."""
    return [getattr(owner, name) for owner, name in _error_places()]


def forget_errors() -> None:
    for owner, name in _error_places():
        if owner is sys:
            delattr(sys, name)  # %tb and %debug then say that there is none
        else:
            setattr(owner, name, None)


def wake_kernel() -> None:
    """An idle kernel's main thread runs no bytecode until its event loop has something to do."""
    if loop := getattr(getattr(current_shell(), "kernel", None), "io_loop", None):
        loop.add_callback(lambda: None)
