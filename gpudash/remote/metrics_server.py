"""Serves the Prometheus metrics over HTTP."""

import functools
import importlib.util
import os
import socketserver
import weakref

from gpudash.backend import identity
from gpudash.live import lifecycle
from gpudash.model.errors import InvalidArgumentError, UnavailableError


def check_installed() -> None:
    if not importlib.util.find_spec("prometheus_client"):
        raise UnavailableError("Metrics need prometheus-client. Install it with: pip install prometheus-client")


class MetricsServer(lifecycle.Stoppable):
    def __init__(self, first_port: int, host: str) -> None:
        check_installed()
        import prometheus_client  # noqa: PLC0415 - an optional dependency

        from gpudash.remote.metrics import Collector  # noqa: PLC0415

        self._asked_for = (first_port, host)
        self.port = first_port + (identity.local_rank() or 0)
        if not 0 < self.port < 1 << 16:
            raise InvalidArgumentError(f"{self.port} is not a port: ports run from 1 to 65535.")
        # A registry of our own, so that the job's own Prometheus metrics are left alone.
        registry = prometheus_client.CollectorRegistry()
        try:
            self._server, self._thread = prometheus_client.start_http_server(self.port, host, registry)
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise UnavailableError(f"Cannot serve metrics on {host}:{self.port}: {reason}.") from None
        self._thread.name = "gpudash-metrics"
        self._server.handle_error = lambda *_: None  # type: ignore[method-assign]  # it would print in the job's output
        # One connection at a time and briefly, or idle ones would pile up threads and descriptors in the job.
        self._server.RequestHandlerClass = type("Handler", (self._server.RequestHandlerClass,), {"timeout": 2})  # type: ignore[arg-type]
        self._server.process_request = functools.partial(socketserver.BaseServer.process_request, self._server)  # type: ignore[method-assign]
        registry.register(Collector(lifecycle.hold(self, on_stop=self.stop).history))
        _servers.add(self)

    def stop(self) -> None:
        if self._thread.is_alive():
            self._server.shutdown()
            self._thread.join()
        self._server.server_close()
        lifecycle.release(self)

    def __repr__(self) -> str:
        return f"<MetricsServer on port {self.port}>"


_servers: "weakref.WeakSet[MetricsServer]" = weakref.WeakSet()


def serve(first_port: int, host: str) -> MetricsServer:
    """Asking twice, as a script does that is also run with `--metrics-port`, gives the same server."""
    running = (server for server in _servers if server._thread.is_alive() and server._asked_for == (first_port, host))
    return next(running, None) or MetricsServer(first_port, host)


def _close_in_child() -> None:
    """Or a DataLoader worker that outlived the job would keep the port from its restart."""
    for server in _servers:
        server._server.socket.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_in_child)
