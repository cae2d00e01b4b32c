"""The storages that an object keeps alive, through Python's references and through torch's own."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpudash.backend.torch.tensors import Extent, ObjectKind, TensorReader, derives
from gpudash.holdings import inside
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
        self.cyclic: set[int] = set()
        """Starts that lead back to themselves."""
        self.sizes: dict[int, int] = {}
        """Of each storage met, by address, as is the next."""
        self.viewed: dict[int, int] = {}
        """The bytes of the tensors on it, together."""

    def _adopt(self, things: list[Any]) -> list[int]:
        """Adds torch's own objects to the heap's members.

        Anything else is a member already, if it leads to a tensor.
        """
        members = self._heap.members
        for thing in things:  # which grows, since a tuple that only C++ holds is no member either
            things += thing if type(thing) is tuple and id(thing) not in members else ()
        kept = [thing for thing in things if id(thing) in members or self._reader.kind_of(type(thing))]
        members.update((id(thing), thing) for thing in kept)
        return list(map(id, kept))

    def _of_tensor(self, tensor: Any, children: list[int]) -> _Links:
        extent, (gradient, node) = self._reader.extent_of(tensor), self._reader.autograd_of(tensor)
        parts = [] if extent else [*self._reader.sparse_parts(tensor), *inside.attributes(tensor).values()]
        if gradient is not None:
            self._uses[id(gradient)] = HeldAs.GRADIENTS
            parts.append(gradient)
        if node is not None:
            self._heap.members[id(node)] = node
        return _Links(extent, children + self._adopt(parts) if parts else children, () if node is None else [id(node)])

    def _read(self, key: int) -> _Links:
        members = self._heap.members
        # Not through classes: deleting an instance does not free what its class holds.
        children = [each for each in self._heap.children.get(key, ()) if not derives(type(members[each]), type)]
        thing = members[key]
        match self._reader.kind_of(type(thing)):
            case ObjectKind.TENSOR:
                return self._of_tensor(thing, children)
            case ObjectKind.PARAMETER:
                self._uses[key] = HeldAs.PARAMETERS
                return self._of_tensor(thing, children)
            case ObjectKind.STORAGE:
                return _Links(self._reader.extent_of_storage(thing), children)
            case ObjectKind.NODE:
                return _Links(None, [], children + self._adopt(self._reader.held_by_node(thing)))
            case ObjectKind.CHECKPOINT:
                return _Links(None, children + self._adopt(self._reader.held_by_checkpoint(thing)))
            case ObjectKind.MODULE if type(buffers := inside.instance_dict(thing).get("_buffers")) is dict:
                self._uses.update(dict.fromkeys(map(id, buffers.values()), HeldAs.BUFFERS))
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
        """Gives how each storage that these objects reach is held, by address.

        Graphs are followed last, so that only what nothing else reaches counts as a graph's.
        """
        found: dict[int, HeldAs] = {}
        seen, waiting, graphs = {*barred, *starts}, list(starts), list[int]()
        is_optimizer = self._reader.kind_of(type(self._heap.members[starts[0]])) == ObjectKind.OPTIMIZER
        usual, steps = HeldAs.STATE if is_optimizer else HeldAs.TENSORS, 0
        while waiting or graphs:
            if not waiting:
                waiting, graphs, usual = [key for key in dict.fromkeys(graphs) if key not in seen], [], HeldAs.GRAPH
                seen.update(waiting)
                continue
            if (steps := steps + 1) % _STEPS_PER_CHECK == 1:
                self._deadline.check()
            extent, direct, graph = self._links_of(key := waiting.pop())
            if extent and found.get(extent.address, usual) is usual:
                found[extent.address] = usual if usual is HeldAs.GRAPH else self._uses.get(key, usual)
            graphs += graph
            for child in direct:
                if child not in seen:
                    seen.add(child)
                    waiting.append(child)
                elif child == starts[0]:
                    self.cyclic.add(child)
        return found
