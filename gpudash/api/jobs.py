"""Lets other processes watch this one, and finds those that can be watched."""

from gpudash.model.errors import InvalidArgumentError, briefly
from gpudash.model.job import Job
from gpudash.model.result import Results
from gpudash.notebook.source import follow_cells
from gpudash.remote import metrics_server, publisher
from gpudash.remote.job_list import JobList
from gpudash.remote.metrics_server import MetricsServer

NONE_PUBLISHED = "No process is published. Call gpudash.publish(), or use `gpudash run`."


def publish(*, read_only: bool = False) -> None:
    """Lets this user's other processes watch this one through a Unix socket, until `stop()`.

    Args:
        read_only: Whether to refuse every change from them. Once true, it stays so.

    Raises:
        UnavailableError: There is no private folder for the socket, or this is Windows.
    """
    follow_cells(publisher.publish(read_only=bool(read_only)).sampler)


def jobs() -> Results[Job]:
    """Lists this user's published processes on this machine.

    Returns:
        Each with its GPUs, memory and load. The ranks of a run are together, with how each stands out.

    Raises:
        UnavailableError: The folder of sockets is not private, or this is Windows.
    """
    job_list = JobList(briefly=True)
    try:
        job_list.scan()
        job_list.wait_for_all()
        found = job_list.jobs()
        silent = ", ".join(map(str, job_list.silent_pids()))
    finally:
        job_list.close()
    if silent:
        return Results(found, f"Published but not answering: pid {silent}.")
    return Results(found, None if found else NONE_PUBLISHED)


def serve_metrics(port: int, *, host: str = "127.0.0.1") -> MetricsServer:
    """Serves Prometheus metrics over HTTP. It starts the sampler if need be.

    Args:
        port: The first port. This process's local rank is added to it.
        host: The name or address to listen on.

    Returns:
        A context manager with `port` and `stop()`.

    Raises:
        UnavailableError: prometheus-client is not installed, or the port is in use.
        InvalidArgumentError: The port or the host is not one.
    """
    if type(port) is not int or not isinstance(host, str) or not host:
        raise InvalidArgumentError(
            f"Metrics need a port number and a host's name or address, not {briefly(port)} and {briefly(host)}."
        )
    return metrics_server.serve(port, host)
