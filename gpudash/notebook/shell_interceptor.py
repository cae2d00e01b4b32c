"""Takes our pages' messages off the shell channel, where they would wait for the running cell to end.

Every private ipykernel name that we use is here. ipykernel 7 reads the shell socket on a thread of its own, and
the interceptor stands in for that thread's callback. Whatever it does not recognise goes on to the kernel untouched.
"""

import contextvars
import functools
import inspect
from collections import deque
from collections.abc import Callable
from typing import Any

from gpudash.model import failures
from gpudash.notebook.cells import cells

Message = dict[str, Any]
Callback = Callable[[], None]
Receiver = Callable[[Any], None]

_RESTORE_TARGET = "jupyter.widget.control"
_RESTORE_ATTEMPTS = 3
_HEADER, _CONTENT = 1, 4  # positions in a message's frames


def _is_as_expected(kernel: Any) -> bool:
    try:
        return bool(
            kernel.shell_channel_thread.is_alive()
            and inspect.iscoroutinefunction(kernel.shell_channel_thread_main)
            and kernel.shell_stream._recv_callback == kernel.shell_channel_thread_main  # no one else's interceptor
            and isinstance(kernel._shell_parent, contextvars.ContextVar)
            and callable(kernel._publish_status)
            and callable(kernel.shell_channel_thread.io_loop.add_callback)
        )
    except AttributeError:
        return False


class ShellInterceptor:
    """Reads the kernel's shell channel ahead of the kernel, and handles our pages' messages itself.

    `receiver_of` gives the handler for a comm id of ours. `submit` runs a callback on another thread, in order.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._receiver_of: Callable[[str], Receiver | None] = lambda _: None
        self._submit: Callable[[Callback], None] | None = None
        self._restore_comm_ids: deque[str] = deque(maxlen=8)

    @property
    def is_open(self) -> bool:
        return self._submit is not None

    def open(self, receiver_of: Callable[[str], Receiver | None], submit: Callable[[Callback], None]) -> None:
        """Does nothing if the kernel is not as expected."""
        if self._is_installed() or _is_as_expected(self._kernel):
            self._receiver_of, self._submit = receiver_of, submit
            self._kernel.shell_channel_thread.io_loop.add_callback(self._rewire)

    def close(self) -> None:
        if self.is_open:
            self._submit = None
            self._kernel.shell_channel_thread.io_loop.add_callback(self._rewire)

    def _is_installed(self) -> bool:
        return bool(getattr(getattr(self._kernel, "shell_stream", None), "_recv_callback", None) == self._receive)

    def _rewire(self) -> None:
        if self.is_open:
            self._kernel.shell_stream.on_recv(self._receive, copy=False)
        elif self._is_installed():
            self._kernel.shell_stream.on_recv(self._kernel.shell_channel_thread_main, copy=False)

    async def _receive(self, frames: list[Any]) -> None:
        try:
            taken = self._take(frames)
        except (
            ValueError,
            LookupError,
            TypeError,
        ):  # a malformed message or a bad signature is for the kernel to report
            taken = False
        except Exception as error:
            failures.note("intercepting a message", error)
            taken = False
        if not taken:
            await self._kernel.shell_channel_thread_main(frames)

    def _take(self, frames: list[Any]) -> bool:
        session, submit = self._kernel.session, self._submit
        identities, parts = session.feed_identities(frames, copy=False)
        kind = session.unpack(parts[_HEADER].bytes)["msg_type"]
        if submit is None or not kind.startswith("comm_"):
            return False
        if kind == "comm_info_request" and cells.are_running():
            self._list_comms(identities, session.deserialize(parts, content=True, copy=False))
            return True
        handler = self._handler_for(kind, session.unpack(parts[_CONTENT].bytes))
        if handler is None:
            return False
        message = session.deserialize(parts, content=True, copy=False)  # checks the signature
        submit(functools.partial(contextvars.Context().run, self._reply_to, message, handler))
        return True

    def _handler_for(self, kind: str, content: Message) -> Callable[[Message], None] | None:
        if kind == "comm_open" and content["target_name"] == _RESTORE_TARGET and cells.are_running():
            self._restore_comm_ids.append(content["comm_id"])
            return lambda message: self._kernel.comm_manager.comm_open(None, None, message)
        if kind != "comm_msg":
            return None
        method = content["data"]["method"]
        if content["comm_id"] in self._restore_comm_ids or (method == "request_state" and cells.are_running()):
            return self._restore_widgets
        receiver = self._receiver_of(content["comm_id"])
        if receiver is None or method != "custom":
            return None
        return lambda message: receiver(message["content"]["data"].get("content"))

    def _list_comms(self, identities: list[bytes], request: Message) -> None:
        """A reloaded page asks for this list too, if the notebook has saved widget state or the restore is slow."""
        kernel, wanted = self._kernel, request["content"].get("target_name")
        targets = {comm_id: comm.target_name for comm_id, comm in dict(kernel.comm_manager.comms).items()}
        comms = {comm_id: {"target_name": target} for comm_id, target in targets.items() if wanted in (None, target)}
        kernel.session.send(
            kernel.shell_stream, "comm_info_reply", {"status": "ok", "comms": comms}, request, identities
        )
        # The page waits for "idle". The server ignores the status of this kind of request, so it culls nothing.
        kernel._publish_status("idle", "shell", request)
        if cells.are_running():
            kernel._publish_status("busy", "shell", request)

    def _reply_to(self, message: Message, handler: Callable[[Message], None]) -> None:
        self._kernel._shell_parent.set(message)
        handler(message)

    def _restore_widgets(self, message: Message) -> None:
        """Answers a reloaded page, which asks for the state of every widget before it shows any."""
        comm = self._kernel.comm_manager.get_comm(message["content"]["comm_id"])
        for _ in range(_RESTORE_ATTEMPTS):
            try:
                # Not handle_msg, which fires IPython's post_execute: matplotlib would flush the cell's figures.
                comm._msg_callback(message)
            except RuntimeError:  # the running cell made or closed a widget meanwhile
                continue
            return
