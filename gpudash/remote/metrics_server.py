"""Serves the Prometheus metrics over HTTP."""

import importlib.util
import logging
import selectors
import socket
import sys
import weakref
from typing import Any

from gpudash.backend import identity
from gpudash.backend.python.descriptors import Socket
from gpudash.model import failures, forks, threads
from gpudash.model.errors import InvalidArgumentError, UnavailableError
from gpudash.sampling import lifecycle

_CONNECTION_SECONDS, _POLL_SECONDS = 2, 0.5


def check_installed() -> None:
    if not importlib.util.find_spec("prometheus_client"):
        raise UnavailableError("Metrics need prometheus-client. Install it with: pip install prometheus-client")


def _http_server(host: str, port: int, application: Any) -> Any:
    """Makes the HTTP server.

    It takes one connection at a time and briefly, or idle ones would pile up threads and descriptors in the job.
    """
    from wsgiref import simple_server  # noqa: PLC0415 - most jobs serve no metrics

    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)[0]

    class Handler(simple_server.WSGIRequestHandler):
        """Answers one scrape, silently."""

        timeout = _CONNECTION_SECONDS

        def log_message(self, *_: Any) -> None:
            """Logs nothing, since it would print in the job's output."""

    class Server(simple_server.WSGIServer):
        """Accepts connections without blocking, and silently."""

        address_family, timeout = family, 0

        def get_request(self) -> tuple[Socket, Any]:
            connection, client = super().get_request()
            return Socket(connection), client

        def handle_error(self, *_: Any) -> None:
            """Prints nothing either. An `OSError` only means that the scraper has gone."""
            if isinstance(error := sys.exc_info()[1], Exception) and not isinstance(error, OSError):
                failures.note("answering a scrape", error)

    server = Server((str(address[0]), port), Handler)
    server.socket = Socket(server.socket)
    server.set_app(application)
    return server


class MetricsServer(lifecycle.Stoppable):
    """A running server of Prometheus metrics. It ends with `stop()`, a `with` block, `gpudash.stop()` or the process.

    Attributes:
        port: The port that it listens on.
    """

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
            self._server = _http_server(host, self.port, prometheus_client.make_wsgi_app(registry))
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise UnavailableError(f"Cannot serve metrics on {host}:{self.port}: {reason}.") from None
        self._is_open = True
        self._thread = threads.Thread("gpudash-metrics", self._loop)
        registry.register(Collector(lifecycle.hold(self, on_stop=self.stop).history))
        self._thread.start()
        _servers.add(self)

    def _loop(self) -> None:
        listener = self._server.socket
        with listener, getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
            selector.register(listener, selectors.EVENT_READ)
            while self._is_open:
                is_ready = selector.select(_POLL_SECONDS)
                threads.stay_unnoticed()
                if not listener.is_ours:
                    logging.getLogger("gpudash").warning("gpudash: Metrics stopped: the program closed their socket.")
                    return
                if is_ready:
                    self._server.handle_request()

    def stop(self) -> None:
        """Closes the port."""
        self._is_open = False
        self._thread.join(_CONNECTION_SECONDS + 2 * _POLL_SECONDS)
        lifecycle.release(self)

    def __repr__(self) -> str:
        return f"<MetricsServer on port {self.port}>"


_servers: "weakref.WeakSet[MetricsServer]" = weakref.WeakSet()


def serve(first_port: int, host: str) -> MetricsServer:
    """Starts a server, or gives the running one for the same port and host.

    A script that calls it may also be run with `--metrics-port`.
    """
    running = (server for server in _servers if server._thread.is_alive() and server._asked_for == (first_port, host))
    return next(running, None) or MetricsServer(first_port, host)


@forks.in_child
def _close_in_child() -> None:
    """Closes the ports in a forked child.

    Otherwise a DataLoader worker that outlived the job would keep the port from its restart.
    """
    for server in _servers:
        server._server.socket.close()
