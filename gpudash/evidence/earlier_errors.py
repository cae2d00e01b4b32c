"""Measures what an earlier exception was holding when an allocation failed.

That cannot wait for the search of the heap, because by then the new error has taken the place of the stored one.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from gpudash.analysis.oom.failure import HANDLED, STORED
from gpudash.backend.python import exceptions
from gpudash.backend.torch import features, torch_access
from gpudash.backend.torch.tensors import ObjectKind, TensorReader
from gpudash.evidence.calls import Call, of_error, within
from gpudash.evidence.training import ModelInventory
from gpudash.holdings.heap import Deadline, Heap
from gpudash.holdings.reach import HeldAs, Reach

_LONGEST_SECONDS = 0.5
_MOST_ITEMS = 5_000


def held(
    reader: TensorReader,
    calls: list[Call],
    handled: BaseException | None,
    in_use: set[int],
    blocks: Mapping[int, tuple[int, int]],
) -> dict[int, str]:
    """Gives the name of the earlier error that keeps each storage, by address, if the running code cannot see it.

    `in_use` has the addresses of the weights, gradients and state that the running code can see.
    """
    heap = Heap()
    reach, running = Reach(heap, reader, Deadline(_LONGEST_SECONDS)), {id(each.frame) for each in calls}

    def reached(values: list[Any]) -> set[int]:
        starts = reach.adopt([each for each in values if reader.is_tensor(each)])
        found = reach.of(starts).items() if starts else ()
        return {address for address, use in found if use not in (HeldAs.PARAMETERS, HeldAs.GRADIENTS)}

    found: dict[int, str] = {}
    for name, error in ((STORED, exceptions.last_uncaught()), (HANDLED, handled)):
        ended = [
            call for each in exceptions.chain_of([error]) for call in of_error(each) if id(call.frame) not in running
        ]
        values = list(within(reader, [value for each in ended for value in each.variables.values()], _MOST_ITEMS))
        found |= dict.fromkeys(reached(values) | ModelInventory(reader, values).uses().keys(), name)
    if not found:
        return {}
    nodes = [each for each in heap.members.values() if reader.kind_of(type(each)) is ObjectKind.NODE]
    visible = [value for each in calls for value in each.visible().values()]
    in_use = in_use | reached(list(within(reader, visible, _MOST_ITEMS)))
    if torch_access.lacks(features.SAVED_TENSOR_DATA):
        # It does not show what a graph has saved, so take blocks of the size of each operator's result.
        sizes = Counter(facts.size for each in nodes if (facts := reader.output_of_node(each)))
        for address, (_, requested) in blocks.items():
            if address not in in_use and sizes[requested] > 0:
                sizes[requested] -= 1
                found.setdefault(address, HANDLED if handled else STORED)
    return {address: name for address, name in found.items() if address not in in_use}
