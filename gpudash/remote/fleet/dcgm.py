"""Reads the GPUs that NVIDIA's dcgm-exporter reports."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpudash.model.fleet import OtherGpu
from gpudash.model.units import MIB
from gpudash.remote.fleet.prometheus import one_of
from gpudash.remote.fleet.rank_parts import MetricValue, number_in

_BUSY, _USED = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_FB_USED"
QUERY = f"{{{one_of('__name__', [_BUSY, _USED])}}}"
_NOT_REPORTED = "dcgm-exporter does not report it for this GPU"


def other_gpus(values: Sequence[MetricValue], in_use: set[str | None]) -> Iterator[OtherGpu]:
    """dcgm-exporter has a series for each MIG slice, and for each pod that shares a GPU, under the card's UUID."""
    cards = defaultdict(list)
    for each in values:
        cards[each.labels.get("UUID", "")].append(each)
    for uuid in cards.keys() - in_use - {""}:
        labels = cards[uuid][0].labels
        busy, used = (
            {each.labels.get("GPU_I_ID"): each.value for each in cards[uuid] if each.labels.get("__name__") == name}
            for name in (_BUSY, _USED)
        )
        figures = {
            "utilization_percent": round(max(busy.values())) if busy else None,
            "used_bytes": round(sum(used.values()) * MIB) if used else None,
        }
        pod = labels.get("exported_pod") or labels.get("pod", "")
        yield OtherGpu(
            host=labels.get("Hostname") or labels.get("hostname") or labels.get("instance", ""),
            nvml_index=number_in(labels, "gpu"),
            name=labels.get("modelName"),
            uuid=uuid,
            pod=None if "dcgm-exporter" in pod else pod or None,  # an idle GPU has only the exporter's own
            missing={name: _NOT_REPORTED for name, value in figures.items() if value is None},
            **figures,
        )
