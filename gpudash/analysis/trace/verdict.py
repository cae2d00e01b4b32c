"""One sentence on what limited a GPU."""

from typing import NamedTuple

from gpudash.model.trace import Limit

_TELLING_SHARE = 0.2


class Shares(NamedTuple):
    """How a GPU's span was spent, in shares of it. `span` is the span's own share of the whole trace."""

    busy: float
    waiting_for_host: float
    unexplained: float
    """Idle before work whose launch is not in the trace."""
    only_communicating: float
    only_copying: float
    computing: float
    span: float

    @property
    def lacks_launches(self) -> bool:
        return self.unexplained > 0.2 * (1 - self.busy) + 0.05


def judge(shares: Shares) -> tuple[Limit, str]:
    busy = f"busy {shares.busy:.0%} of the time"
    if shares.span < 0.5:
        return (
            "host",
            f"The host was the limit: the GPU's work spans {shares.span:.1%} of the trace, and there it was {busy}.",
        )
    if shares.only_communicating > max(shares.computing, shares.waiting_for_host):
        return "communication", (
            f"Communication was the limit: the GPU ran collectives alone {shares.only_communicating:.0%} of the time, "
            f"and computed {shares.computing:.0%}."
        )
    waited = f"idle {shares.waiting_for_host:.0%} waiting for the host"
    if shares.waiting_for_host >= _TELLING_SHARE:
        how = "the limit" if shares.waiting_for_host >= 0.5 else "in part the limit"
        return "launching", f"Launching was {how}: the GPU was {busy}, and {waited}."
    if shares.unexplained >= _TELLING_SHARE:
        return "unknown", f"The GPU was {busy}. The trace lacks the launches that would tell why it waited."
    if shares.busy < 0.5:
        return "unknown", f"Launching was not the limit: the GPU was {busy}, and mostly idle with work already queued."
    if shares.only_copying > shares.computing:
        return "gpu", f"The GPU was the limit: it was {busy}, but only copying for {shares.only_copying:.0%}."
    return "gpu", f"The GPU was the limit: it was {busy}{'' if shares.lacks_launches else f', and {waited}'}."
