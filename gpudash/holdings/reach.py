"""The storages that an object keeps alive, through Python's references and through torch's own."""

import enum
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpudash.backend.python import inside
from gpudash.backend.torch import modules
from gpudash.backend.torch.tensors import Extent, ObjectKind, TensorReader
from gpudash.holdings.heap import Deadline, Heap

_STEPS_PER_CHECK = 4096


class HeldAs(str, enum.Enum):
    """The way in which a name holds a storage."""

    __str__ = str.__str__

    PARAMETERS = "parameters"
    GRADIENTS = "gradients"
    BUFFERS = "buffers"
    STATE = "state"
    TENSORS = "tensors"
    GRAPH = "autograd graph"


class _Links(NamedTuple):
    """What one object holds by itself, and the objects that it leads to."""

    extent: Extent | None
    direct: list[int]
    graph: Sequence[int] = ()


class Reach:
    """Finds the storages that objects keep alive.

    The wrappers that torch makes for nodes and gradients join the heap's members, so that no id is reused.
    """

    def __init__(self, heap: Heap, reader: TensorReader, deadline: Deadline) -> None:
        self._heap, self._reader, self._deadline = heap, reader, deadline
        self._links: dict[int, _Links] = {}
        self._uses: dict[int, HeldAs] = {}
        """What a storage is for, by its address, where that does not depend on who holds it."""
        self._walked: dict[int, tuple[dict[int, HeldAs], set[int]]] = {}
        """For a start whose walk met no barrier: what it found, and the objects that it passed."""
        self.sizes: dict[int, int] = {}
        """Of each storage met, by address, as is the next."""
        self.viewed: dict[int, int] = {}
        """The bytes of the tensors on it, together."""

    def adopt(self, things: list[Any]) -> list[int]:
        """Adds torch's own objects to the heap's members.

        Anything else is a member already, if it leads to a tensor.
        """
        members = self._heap.members
        for thing in things:  # which grows, since a tuple that only C++ holds is no member either
            things += thing if type(thing) is tuple and id(thing) not in members else ()
        kept = [thing for thing in things if id(thing) in members or self._reader.kind_of(type(thing))]
        members.update((id(thing), thing) for thing in kept)
        return list(map(id, kept))

    def _note_use(self, tensors: list[Any], use: HeldAs) -> None:
        for tensor in filter(self._reader.is_tensor, tensors):
            self._uses.update((extent.address, use) for extent in self._reader.extents_of(tensor))

    def _of_tensor(self, tensor: Any, children: list[int]) -> _Links:
        extent, (gradient, node) = self._reader.extent_of(tensor), self._reader.autograd_of(tensor)
        parts = [] if extent else [*self._reader.sparse_parts(tensor), *inside.attributes(tensor).values()]
        if self._reader.is_parameter(tensor):
            self._note_use([tensor], HeldAs.PARAMETERS)
        if gradient is not None:
            self._note_use([gradient], HeldAs.GRADIENTS)
            parts.append(gradient)
        if node is not None:
            self._heap.members[id(node)] = node
        return _Links(extent, children + self.adopt(parts) if parts else children, () if node is None else [id(node)])

    def _read(self, key: int) -> _Links:
        members = self._heap.members
        # Not through classes: deleting an instance does not free what its class holds.
        children = [each for each in self._heap.children.get(key, ()) if not inside.derives(type(members[each]), type)]
        thing = members[key]
        match self._reader.kind_of(type(thing)):
            case ObjectKind.TENSOR | ObjectKind.PARAMETER:
                return self._of_tensor(thing, children)
            case ObjectKind.STORAGE:
                return _Links(self._reader.extent_of_storage(thing), children)
            case ObjectKind.NODE:
                return _Links(None, [], children + self.adopt(self._reader.held_by_node(thing)))
            case ObjectKind.CHECKPOINT:
                return _Links(None, children + self.adopt(self._reader.held_by_checkpoint(thing)))
            case ObjectKind.MODULE:
                self._note_use(list(modules.own_buffers(thing).values()), HeldAs.BUFFERS)
        return _Links(None, children)

    def _links_of(self, key: int) -> _Links:
        if (links := self._links.get(key)) is None:
            links = self._links[key] = self._read(key)
            if extent := links.extent:
                self.sizes[extent.address] = extent.size
                self.viewed[extent.address] = self.viewed.get(extent.address, 0) + extent.used
        return links

    def bytes_of(self, key: int) -> int:
        """Gives the size of a tensor's elements, or 0 for any other object."""
        extent = self._links_of(key).extent
        return extent.used if extent else 0

    def of(self, starts: list[int], barred: frozenset[int] = frozenset()) -> dict[int, HeldAs]:
        """Gives how each storage that these objects reach is held, by address, without passing those that are barred.

        If time runs out, it gives those found so far. Names for the same object get the very same dict.
        """
        found, passed = self._walked.get(starts[0], (None, barred))
        if found is not None and len(starts) == 1 and passed.isdisjoint(barred):
            return found
        found, passed = self._walk(starts, barred)
        if len(starts) == 1 and passed.isdisjoint(barred):
            self._walked[starts[0]] = found, passed
        return found

    def _walk(self, starts: list[int], barred: frozenset[int]) -> tuple[dict[int, HeldAs], set[int]]:
        """Graphs are followed last, so that only what nothing else reaches counts as a graph's."""
        found: dict[int, HeldAs] = {}
        seen, waiting, graphs = set(starts), list(starts), list[int]()
        is_optimizer = self._reader.kind_of(type(self._heap.members[starts[0]])) == ObjectKind.OPTIMIZER
        usual, steps = HeldAs.STATE if is_optimizer else HeldAs.TENSORS, 0
        while waiting or graphs:
            if not waiting:
                waiting, graphs, usual = [key for key in dict.fromkeys(graphs) if key not in seen], [], HeldAs.GRAPH
                seen.update(waiting)
                continue
            if (steps := steps + 1) % _STEPS_PER_CHECK == 0 and self._deadline.has_passed:
                break
            extent, direct, graph = self._links_of(waiting.pop())
            if extent:
                found.setdefault(extent.address, usual)
            graphs += graph
            fresh = [child for child in direct if child not in seen]
            seen.update(fresh)
            waiting += [child for child in fresh if child not in barred]
        uses = self._uses
        return {at: use if use is HeldAs.GRAPH else uses.get(at, use) for at, use in found.items()}, seen

    def behind_cycles(self, barred: frozenset[int]) -> set[int]:
        """Gives the addresses of the storages that a reference cycle leads to, which only the collector can free."""
        edges = self._heap.children | {key: [*links.direct, *links.graph] for key, links in self._links.items()}
        edges |= {key: [] for key in barred}
        owners = Counter(child for children in edges.values() for child in children)
        unowned = [key for key in edges if key not in owners]
        while unowned:
            for child in edges.get(unowned.pop(), ()):
                owners[child] -= 1
                if not owners[child]:
                    unowned.append(child)
        return {links.extent.address for key, links in self._links.items() if links.extent and owners[key]}
