"""Who sent a command to this process. The few things that depend on that are all here.

The program's own code runs a command on its own thread, at a moment that it chose. A page or another process sends one
to a thread of ours, while the program may be anywhere.
"""

import abc

from gpudash.backend.python import main_thread
from gpudash.backend.torch import torch_access
from gpudash.backend.torch.allocation_history import allocation_history
from gpudash.commands.settings_editors import DirectEditor, QueuedEditor, SettingsEditor
from gpudash.commands.table import DeviceName
from gpudash.sampling import lifecycle
from gpudash.sampling.sampler import Sampler


class Caller(abc.ABC):
    """The sender of commands, as a handler sees it. What it has asked to be kept ends with `close`."""

    settings: SettingsEditor

    @abc.abstractmethod
    def device_or_default(self, device: DeviceName) -> DeviceName: ...

    @abc.abstractmethod
    def import_torch_if_allowed(self) -> None: ...

    @abc.abstractmethod
    def hold_sampler(self) -> Sampler:
        """Gives the sampler, which runs at least until this caller is closed."""

    @abc.abstractmethod
    def other_code_is_running(self) -> bool:
        """Gives whether the program's main thread may be running code while the command is carried out."""

    def close(self) -> None:
        if allocation_history.is_held_by(self):  # most callers hold nothing, and need not wait for its lock
            allocation_history.release(self)


class ProgramCaller(Caller):
    """The watched program itself: a cell or a script that calls one of gpudash's functions."""

    settings = DirectEditor()
    _holds_sampler = False

    def device_or_default(self, device: DeviceName) -> DeviceName:
        return device  # `None` is the calling thread's current device

    def import_torch_if_allowed(self) -> None:
        torch_access.import_torch()

    def hold_sampler(self) -> Sampler:
        self._holds_sampler = True
        return lifecycle.hold(self)

    def other_code_is_running(self) -> bool:
        return not main_thread.is_current()

    def close(self) -> None:
        super().close()
        if self._holds_sampler:
            lifecycle.release(self)


class OutsideCaller(Caller):
    """A page or another process."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self.settings = QueuedEditor(sampler.settings_queue)

    def device_or_default(self, device: DeviceName) -> DeviceName:
        """A thread of ours has no current device to go by, so the default is the first in use."""
        return next(iter(torch_access.used_devices()), 0) if device is None else device

    def import_torch_if_allowed(self) -> None:
        """Does nothing, since the import fixes the allocator backend, which is the program's choice."""

    def hold_sampler(self) -> Sampler:
        return self._sampler

    def other_code_is_running(self) -> bool:
        return self._sampler.settings_queue.user_code_is_running()
