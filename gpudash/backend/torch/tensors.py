"""Reads tensors and autograd graphs without running any code of the user's, and without allocating."""

import contextlib
import enum
import math
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpudash.backend.python import inside
from gpudash.backend.python.inside import derives, namespace_of
from gpudash.backend.torch import features, torch_access

_DEEPEST_WRAPPING = 3
_FLOAT32_BYTES = 4
_SAVED_PREFIX = "_raw_saved_"  # `_saved_` would unpack: it calls the user's hook, or reruns a checkpointed forward


class ObjectKind(enum.Enum):
    """The kinds of torch object that can hold GPU memory."""

    TENSOR = enum.auto()
    PARAMETER = enum.auto()
    STORAGE = enum.auto()
    NODE = enum.auto()
    CHECKPOINT = enum.auto()
    MODULE = enum.auto()
    OPTIMIZER = enum.auto()
    GRAPH = enum.auto()


class Extent(NamedTuple):
    """The address and the size of a storage on a GPU."""

    address: int
    size: int
    used: int
    """By this tensor's elements."""


class TensorFacts(NamedTuple):
    """What kind of tensor one is. It holds no memory, so it can outlive the tensor."""

    shape: tuple[int, ...]
    element_bytes: int
    is_floating: bool
    requires_grad: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.element_bytes

    @property
    def is_float32(self) -> bool:
        return self.is_floating and self.element_bytes == _FLOAT32_BYTES


class TensorReader:
    """Finds what torch's objects hold on one GPU. Use it inside `quietly()`."""

    def __init__(self, index: int) -> None:
        torch = self._torch = torch_access.load()
        self._index, self._base = index, torch._C.TensorBase
        self._bases = [
            (torch.nn.Parameter, ObjectKind.PARAMETER),
            (self._base, ObjectKind.TENSOR),
            (torch._C.StorageBase, ObjectKind.STORAGE),
            (torch._C._FunctionBase, ObjectKind.NODE),
            (torch.nn.Module, ObjectKind.MODULE),
            (torch.optim.Optimizer, ObjectKind.OPTIMIZER),
            *((graph, ObjectKind.GRAPH) for graph in torch_access.graph_classes()),
        ]
        if checkpoint := sys.modules.get("torch.utils.checkpoint"):
            self._bases.append((checkpoint._CheckpointFrame, ObjectKind.CHECKPOINT))
        # Without it, the only way to a saved tensor is to unpack it.
        self._sees_saved = not torch_access.lacks(features.SAVED_TENSOR_DATA)
        self._kinds: dict[int, ObjectKind | None] = {}
        self._saved_names: dict[int, list[str]] = {}

    @contextlib.contextmanager
    def quietly(self) -> Iterator[None]:
        """Keeps subclasses and modes from hearing of it."""
        with self._torch._C.DisableTorchFunction(), self._torch._C._DisableTorchDispatch():
            yield

    def kind_of(self, cls: type) -> ObjectKind | None:
        if id(cls) not in self._kinds:
            is_native_node = type(cls) is type and {"next_functions", "_sequence_nr"} <= namespace_of(cls).keys()
            kinds = (kind for base, kind in self._bases if derives(cls, base))
            self._kinds[id(cls)] = next(kinds, ObjectKind.NODE if is_native_node and _is_native(cls) else None)
        return self._kinds[id(cls)]

    def _get(self, tensor: Any, name: str) -> Any:
        return getattr(self._base, name).__get__(tensor)

    def may_hold(self, tensor: Any) -> bool:
        """A tensor on the CPU can still hold a graph on the GPU, and a subclass its parts."""
        return bool(
            self._get(tensor, "is_cuda") or self._get(tensor, "requires_grad") or type(tensor) is not self._torch.Tensor
        )

    def extent_of_storage(self, storage: Any) -> Extent | None:
        base = self._torch._C.StorageBase
        device = base.device.__get__(storage)
        if (device.type, device.index) != ("cuda", self._index):
            return None
        size = base.nbytes(storage)
        view = self._torch.empty(0, dtype=self._torch.uint8, device=device).set_(storage)
        return Extent(self._torch._C._data_address(view), size, size) if size else None

    def extent_of(self, tensor: Any) -> Extent | None:
        base = self._base
        try:
            # Not data_ptr(), which would give a lazy clone memory of its own. A wrapper subclass has address 0.
            address = self._torch._C._data_address(tensor)
            if not address or not self._get(tensor, "is_cuda") or base.get_device(tensor) != self._index:
                return None
            return Extent(
                address, base.untyped_storage(tensor).nbytes(), base.numel(tensor) * base.element_size(tensor)
            )
        except RuntimeError:  # it has no storage, as when it is sparse
            return None

    def sparse_parts(self, tensor: Any) -> list[Any]:
        base, torch = self._base, self._torch
        by_rows, by_columns = (base.crow_indices, base.col_indices), (base.ccol_indices, base.row_indices)
        layout = self._get(tensor, "layout") if type(tensor) in (torch.Tensor, torch.nn.Parameter) else None
        if layout == torch.sparse_coo:
            return [base._indices(tensor), base._values(tensor)]
        if layout in (torch.sparse_csr, torch.sparse_bsr, torch.sparse_csc, torch.sparse_bsc):
            indices = by_rows if layout in (torch.sparse_csr, torch.sparse_bsr) else by_columns
            return [part(base.detach(tensor)) for part in (*indices, base.values)]
        return []

    def is_tensor(self, thing: object) -> bool:
        return derives(type(thing), self._base)

    def is_parameter(self, tensor: Any) -> bool:
        """A parameter of a subclass, such as a DTensor, keeps that class and has a flag."""
        if type(tensor) is self._torch.Tensor:
            return False
        return self.kind_of(type(tensor)) is ObjectKind.PARAMETER or "_is_param" in inside.instance_dict(tensor)

    def plain_parts(self, tensor: Any, depth: int = 0) -> list[Any]:
        """Gives the tensors that have its memory: itself, a DTensor's local shard, or a sparse tensor's columns."""
        if sparse := self.sparse_parts(tensor):
            return sparse
        is_plain = type(tensor) in (self._torch.Tensor, self._torch.nn.Parameter)
        if is_plain or depth > _DEEPEST_WRAPPING or self.extent_of(tensor):
            return [tensor]
        inner = filter(self.is_tensor, inside.attributes(tensor).values())
        return [part for each in inner for part in self.plain_parts(each, depth + 1)] or [tensor]

    def extents_of(self, tensor: Any) -> list[Extent]:
        return list(filter(None, map(self.extent_of, self.plain_parts(tensor))))

    def storages_of(self, tensor: Any) -> dict[int, int]:
        """Gives the size of each of a tensor's storages, on any device, by a key that is unique while it lives."""
        found = {}
        for part in self.plain_parts(tensor):
            with contextlib.suppress(RuntimeError, NotImplementedError):  # it has no storage
                storage = self._base.untyped_storage(part)
                found[storage._cdata] = storage.nbytes()
        return found

    def device_of(self, tensor: Any) -> Any:
        return self._get(tensor, "device")

    def facts_of(self, tensor: Any) -> TensorFacts:
        try:
            shape = tuple(self._get(tensor, "shape"))
        except RuntimeError:  # a nested tensor has none
            shape = (0,)
        if not all(type(each) is int for each in shape):  # using a symbolic size would add a guard to a compile
            shape = (0,)
        dtype = self._get(tensor, "dtype")
        return TensorFacts(shape, dtype.itemsize, dtype.is_floating_point, self._get(tensor, "requires_grad"))

    def local_bytes(self, tensor: Any) -> int:
        """Gives the size of the elements that this process has of a tensor, on whichever device they are."""
        return sum(self.facts_of(part).size for part in self.plain_parts(tensor))

    def output_of_node(self, node: Any) -> TensorFacts | None:
        """Describes the first result of the operator that a node stands for. That is known even after backward."""
        with contextlib.suppress(RuntimeError, AttributeError, IndexError, TypeError):
            cls = self._class_of_node(node)
            # A custom function's context can outlive its node. This then raises, where the next line would crash.
            cls.next_functions.__get__(node)
            first = cls._input_metadata.__get__(node)[0]
            return TensorFacts(tuple(first.shape), first.dtype.itemsize, is_floating=True, requires_grad=True)
        return None

    def earlier_nodes(self, node: Any) -> list[Any]:
        with contextlib.suppress(RuntimeError):
            return [each for each, _ in self._class_of_node(node).next_functions.__get__(node) if each is not None]
        return []

    def leaf_of_node(self, node: Any) -> Any:
        """Gives the weight whose gradient a node accumulates, or `None` for any other node."""
        return node.variable if "variable" in namespace_of(self._class_of_node(node)) else None

    def _class_of_node(self, node: Any) -> Any:
        return self._torch._C._FunctionBase if derives(type(node), self._torch._C._FunctionBase) else type(node)

    def autograd_of(self, tensor: Any) -> tuple[Any, Any]:
        """Gives a tensor's gradient and its graph, either of which may be `None`."""
        try:
            node = self._get(tensor, "grad_fn")
        except RuntimeError:  # a view whose base was changed in place
            return None, None
        return self._get(tensor, "grad") if node is None or self._get(tensor, "retains_grad") else None, node

    def held_by_checkpoint(self, frame: Any) -> list[Any]:
        """Gives the inputs that an activation checkpoint keeps, which the garbage collector cannot see."""
        saved = [
            each for each in getattr(frame, "saved_args", ()) if type(each) is self._torch._C._autograd.SavedTensor
        ]
        parts = (part for each in saved if self._sees_saved for part in (each.data, each.unpack_hook))
        return [part for part in parts if part is not None]

    def held_by_node(self, node: Any) -> list[Any]:
        """The nodes before it, and what it saved: a tensor, or what a hook packed together with the hook."""
        cls = self._class_of_node(node)
        if id(cls) not in self._saved_names:
            self._saved_names[id(cls)] = [name for name in namespace_of(cls) if name.startswith(_SAVED_PREFIX)]
        held = self.earlier_nodes(node)
        held.append(self.leaf_of_node(node))
        for name in self._saved_names[id(cls)] if self._sees_saved else ():
            with contextlib.suppress(RuntimeError):  # a backward pass has freed it
                saved = getattr(cls, name).__get__(node)
                for each in saved if isinstance(saved, tuple) else [saved]:
                    held += [] if each is None else [each.data, each.unpack_hook]
        return [each for each in held if each is not None]


def _is_native(cls: type) -> bool:
    return type(namespace_of(cls)["next_functions"]).__name__ == "getset_descriptor"
