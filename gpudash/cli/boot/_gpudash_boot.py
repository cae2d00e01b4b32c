"""Decides whether and when a Python under `gpudash run` is watched.

It must work without gpudash installed, and where it has nothing to do it imports nothing and starts no thread.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_VARIABLE = "GPUDASH_RUN"
_OWNER_VARIABLE = "GPUDASH_RUN_OWNER"
# The interpreter looks these up by name, for instance to wait for threads at the exit.
_NEVER_HIDDEN = ("gpudash", "threading", "warnings")


class _Loader:
    """Acts as a module's real loader does, but runs `execute` in place of the module's code."""

    def __init__(self, real: object, execute: Callable[[ModuleType], None], *, creates: bool) -> None:
        self._real = real
        self.exec_module = execute
        if not creates:
            self.create_module = lambda _: None

    def __getattr__(self, name: str) -> object:
        return getattr(self._real, name)


class _Finder:
    """Has a say in how modules are loaded, and leaves finding them to the other finders."""

    def __init__(self) -> None:
        self.hidden: dict[str, dict[str, ModuleType]] = {}
        """By top-level name, the modules that gpudash imported and the program has not."""
        self.waits_for_torch = False

    def install(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_awaited = self.waits_for_torch and name == "torch.cuda"
        if not (is_awaited or name in self.hidden):
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec and is_awaited:
            self._follow_cuda(spec)
        elif spec and spec.origin == getattr(self.hidden[name][name].__spec__, "origin", None):
            spec.loader = _Loader(spec.loader, lambda empty: self._reveal(name, empty), creates=False)  # type: ignore[assignment]
        return spec

    def _reveal(self, name: str, empty: ModuleType) -> None:
        modules = self.hidden.pop(name, None) or {name: sys.modules[name]}
        # An import gives what it then finds in `sys.modules`. A program that loads a module by hand keeps `empty`.
        if not getattr(empty.__spec__, "_initializing", False):
            vars(empty).update(vars(modules.pop(name)))
        sys.modules.update(modules)

    def _follow_cuda(self, spec: ModuleSpec) -> None:
        real = spec.loader
        assert real

        def execute(cuda: ModuleType) -> None:
            spec.loader = cuda.__loader__ = real
            real.exec_module(cuda)
            self.waits_for_torch = False
            _start_with_cuda()

        spec.loader = _Loader(real, execute, creates=True)  # type: ignore[assignment]


_finder = _Finder()
_watched_pids: set[int] = set()


def _start() -> None:
    _watched_pids.add(os.getpid())
    try:
        __import__("gpudash.cli.watched", fromlist=["start"]).start()
    except Exception as error:
        sys.stderr.write(f"gpudash: this process runs unwatched: {error}\n")


def _start_before_the_script() -> None:
    """The script may have its own `queue` or `psutil`, so what gpudash imports is hidden until the script asks for it.

    It then gets the module that is loaded already, unless its path leads to another.
    """
    before = {name.partition(".")[0] for name in sys.modules}
    _start()
    for name, module in list(sys.modules.items()):
        top = name.partition(".")[0]
        spec = getattr(sys.modules.get(top), "__spec__", None)
        is_loaded_from_a_file = spec and spec.has_location and not getattr(spec, "_initializing", False)
        if is_loaded_from_a_file and top not in before and top not in _NEVER_HIDDEN:
            _finder.hidden.setdefault(top, {})[name] = module
    _finder.install()
    for modules in _finder.hidden.values():
        for name in modules:
            del sys.modules[name]


def _start_unless_a_worker() -> None:
    is_loading_data = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", bool)()
    if not is_loading_data and os.getpid() not in _watched_pids:
        _start()


def _start_with_cuda() -> None:
    """Puts off watching until CUDA starts, since most launchers, tools and workers never use a GPU.

    Torch calls back before its first allocation.
    """
    cuda = sys.modules.get("torch.cuda")
    if cuda is None:
        _finder.waits_for_torch = True
        _finder.install()
    elif hasattr(cuda, "_lazy_call"):
        cuda._lazy_call(_start_unless_a_worker)


def boot() -> None:
    if _VARIABLE not in os.environ:
        return
    script_pid, rank = os.environ[_VARIABLE].partition(" ")[0], os.environ.get("LOCAL_RANK")
    # A rank's children inherit its variable, and a script can set it for itself, so only a launcher's counts.
    is_rank = script_pid == "0" and rank is not None and rank != os.environ.get(_OWNER_VARIABLE)
    is_worker = any(word.startswith("from multiprocessing.") for word in sys.orig_argv)
    if rank is not None:
        os.environ[_OWNER_VARIABLE] = rank
    if script_pid == str(os.getpid()) or (is_rank and not is_worker):
        _start_before_the_script()
    _start_with_cuda()  # a forked child inherits this, and may be the one that starts CUDA
