"""Measures what an earlier exception was holding when an allocation failed.

That cannot wait for the search of the heap, because by then the new error has taken the place of the stored one.
"""

import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any

from gpudash.backend.python import inside
from gpudash.backend.torch import features, torch_access
from gpudash.backend.torch.tensors import ObjectKind, TensorReader
from gpudash.evidence.calls import Call, tensors_in
from gpudash.evidence.training import Inventory
from gpudash.holdings import names
from gpudash.holdings.heap import Deadline, Heap
from gpudash.holdings.reach import HeldAs, Reach

_LONGEST_SECONDS = 0.5


def held(
    reader: TensorReader,
    calls: list[Call],
    handled: BaseException | None,
    in_use: set[int],
    blocks: Mapping[int, tuple[int, int]],
) -> dict[int, str]:
    """Gives the storages that only an earlier error keeps, by address, each with the name of its holder.

    `in_use` has the addresses of the weights, gradients and state that the running code can see.
    """
    heap = Heap()
    reach, running = Reach(heap, reader, Deadline(_LONGEST_SECONDS)), {id(each.frame) for each in calls}

    def reached(values: list[Any]) -> set[int]:
        starts = reach.adopt(tensors_in(reader, values))
        found = reach.of(starts).items() if starts else ()
        return {address for address, use in found if use not in (HeldAs.PARAMETERS, HeldAs.GRADIENTS)}

    found: dict[int, str] = {}
    for name, error in ((names.STORED, getattr(sys, "last_value", None)), (names.HANDLED, handled)):
        frames = [
            frame for each in names.chain_of([error]) for frame in names.frames_of(each) if id(frame) not in running
        ]
        values = [value for frame in frames for value in inside.locals_of(frame).values()]
        models = [each for each in values if reader.kind_of(type(each)) in (ObjectKind.MODULE, ObjectKind.OPTIMIZER)]
        found |= dict.fromkeys(reached(values) | Inventory(reader, models).uses().keys(), name)
    if not found:
        return {}
    nodes = [each for each in heap.members.values() if reader.kind_of(type(each)) is ObjectKind.NODE]
    in_use = in_use | reached([value for each in calls for value in each.visible().values()])
    if torch_access.lacks(features.SAVED_TENSOR_DATA):
        # It does not show what a graph has saved, so take blocks of the size of each operator's result.
        sizes = Counter(facts.size for each in nodes if (facts := reader.output_of_node(each)))
        for address, (_, requested) in blocks.items():
            if address not in in_use and sizes[requested] > 0:
                sizes[requested] -= 1
                found.setdefault(address, names.HANDLED if handled else names.STORED)
    return {address: name for address, name in found.items() if address not in in_use}
