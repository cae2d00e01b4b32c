"""Works out which rank of which distributed run this process is."""

import os
import shlex
import socket
import sys
from pathlib import Path

from gpudash.backend.torch import torch_access
from gpudash.model.job import Job

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")
_LOCAL_RANK_VARIABLES = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
_LOCAL_COUNT_VARIABLES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")
_THIS_MACHINE = ("", "localhost", "127.0.0.1", "::1")
_COMMAND_CHARACTERS = 300

_group_ranks: dict[int, int] = {}  # by pid; it outlasts destroy_process_group
_group_sizes: dict[int, int] = {}


def _first_number(names: tuple[str, ...]) -> int | None:
    return next((int(text) for name in names if (text := os.environ.get(name, "")).isdecimal()), None)


def rank() -> int | None:
    """Gives this process's rank.

    `torch.multiprocessing.spawn` sets no variable, so there it is known only once the process group is.
    """
    torch = torch_access.loaded()
    if torch and torch.distributed.is_available() and torch.distributed.is_initialized():
        _group_ranks[os.getpid()] = int(torch.distributed.get_rank())
        _group_sizes[os.getpid()] = int(torch.distributed.get_world_size())
    return _group_ranks.get(os.getpid(), _first_number(_RANK_VARIABLES))


def has_other_ranks() -> bool:
    """Gives whether this process is, or has been, in a process group with others."""
    return rank() is not None and _group_sizes.get(os.getpid(), 1) > 1


def is_one_of_several() -> bool:
    """Gives whether a launcher started this process as one of a group.

    The rank does not tell, since Slurm gives rank 0 to a lone task too.
    """
    return "LOCAL_RANK" in os.environ or (_first_number(("OMPI_COMM_WORLD_SIZE", "SLURM_NTASKS")) or 1) > 1


def local_rank_count() -> int:
    """Gives how many ranks of this run are on this machine."""
    return _first_number(_LOCAL_COUNT_VARIABLES) or _group_sizes.get(os.getpid()) or _first_number(("WORLD_SIZE",)) or 1


def world_size() -> int | None:
    return _group_sizes.get(os.getpid()) or _first_number(("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_NTASKS"))


def script() -> str | None:
    """Gives the script's file name, without its folder and arguments, which can hold secrets."""
    name = Path(sys.argv[0]).name if sys.argv else ""
    return name if name.endswith(".py") and name not in ("__main__.py", "ipykernel_launcher.py") else None


def local_rank() -> int | None:
    return _first_number(_LOCAL_RANK_VARIABLES)


def group() -> str:
    if port := os.environ.get("MASTER_PORT"):
        return f"{os.environ.get('MASTER_ADDR', '')}:{port}"
    return f"children of {os.getppid()}"


def run_name() -> str:
    """Gives a name that all ranks of this run have, on every machine, and that other runs do not."""
    if name := os.environ.get("GPUDASH_RUN_NAME"):
        return name
    if job := os.environ.get("SLURM_JOB_ID"):
        return f"{os.environ.get('SLURM_JOB_NAME', 'slurm')}-{job}"
    if rank() is None:
        return f"{socket.gethostname()}-{os.getpid()}"
    if port := os.environ.get("MASTER_PORT"):
        address = os.environ.get("MASTER_ADDR", "")
        return f"{socket.gethostname() if address in _THIS_MACHINE else address}:{port}"
    return f"{socket.gethostname()}-{os.getppid()}"


def _command() -> str:
    if "ipykernel" in sys.modules and (notebook := os.environ.get("JPY_SESSION_NAME")):
        return Path(notebook).name
    words = sys.argv if "--multiprocessing-fork" in sys.orig_argv else sys.orig_argv[1:]
    return shlex.join(["python", *words])[:_COMMAND_CHARACTERS]


def this_job(*, read_only: bool) -> Job:
    known_rank = rank()
    run = None if known_rank is None else group()
    return Job(pid=os.getpid(), command=_command(), rank=known_rank, group=run, read_only=read_only)
