"""Looks into the DataLoader that another thread is waiting for."""

from gpudash.backend.python import inside, stacks


def waits_for_new_workers(thread_id: int) -> bool:
    """Whether that thread waits for the first batch of an epoch, from workers that were started for it."""
    frame = stacks.top_frame(thread_id)
    while frame and frame.f_code.co_name != "_get_data":
        frame = frame.f_back
    state = inside.instance_dict(frame.f_locals.get("self")) if frame else {}
    return state.get("_num_yielded") == 0 and not state.get("_persistent_workers")
