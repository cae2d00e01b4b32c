"""Looks into the DataLoader that another thread is waiting for."""

from types import FrameType

from gpudash.backend.python import inside

_WAITS = ("select", "wait")  # for the workers' queue, and for that of the thread that pins memory


def waits_for_new_workers(top: FrameType) -> bool:
    """Whether a thread waits for the first batch of an epoch, from workers that were started for it."""
    frame = top if top.f_code.co_name in _WAITS else None
    while frame and frame.f_code.co_name != "_get_data":
        frame = frame.f_back
    if frame is None:
        return False
    state = inside.instance_dict(frame.f_locals.get("self"))
    return state.get("_num_yielded") == 0 and not state.get("_persistent_workers")
