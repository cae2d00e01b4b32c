"""Other processes: being watched by them, and finding them."""

from gpudash.model.errors import InvalidArgumentError, briefly
from gpudash.model.job import Job
from gpudash.model.result import Results
from gpudash.notebook.source import follow_cells
from gpudash.remote import metrics_server, publisher
from gpudash.remote.job_list import JobList
from gpudash.remote.metrics_server import MetricsServer


def publish(*, read_only: bool = False) -> None:
    """Lets this user's other processes watch this one, and change its settings unless `read_only`, until `stop()`."""
    follow_cells(publisher.publish(read_only=bool(read_only)).sampler)


def jobs() -> Results[Job]:
    """This user's published processes on this machine. The ranks of a run are together, with their oddities."""
    job_list = JobList(briefly=True)
    try:
        job_list.scan()
        job_list.wait_for_all()
        found = job_list.jobs()
        silent = ", ".join(str(pid) for pid, each in job_list.sources.items() if not each.job and not each.ending)
    finally:
        job_list.close()
    if silent:
        return Results(found, f"Published but not answering: pid {silent}.")
    return Results(found, None if found else "No process is published. Call gpudash.publish(), or use `gpudash run`.")


def serve_metrics(port: int, *, host: str = "127.0.0.1") -> MetricsServer:
    """Serves Prometheus metrics on `port` plus this process's local rank. Needs prometheus-client."""
    if type(port) is not int or not isinstance(host, str) or not host:
        raise InvalidArgumentError(
            f"Metrics need a port number and a host's name or address, not {briefly(port)} and {briefly(host)}."
        )
    return metrics_server.serve(port, host)
