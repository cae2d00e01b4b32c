"""Finds the models and optimizers among some objects, and measures their weights, gradients and state."""

from collections.abc import Iterable, Mapping
from typing import Any

from gpudash.analysis.oom.failure import ModelFacts, Unoptimized
from gpudash.backend.torch import modules, optimizers
from gpudash.backend.torch.tensors import ObjectKind, TensorReader
from gpudash.evidence import structure


def _weights(models: list[Any]) -> list[Any]:
    return list({id(each): each for model in models for each in modules.parameters(model)}.values())


class ModelInventory:
    """The models and optimizers among some objects. It keeps them alive, so it must not be kept."""

    def __init__(self, reader: TensorReader, objects: Iterable[Any]) -> None:
        self._reader = reader
        by_kind: dict[ObjectKind | None, dict[int, Any]] = {ObjectKind.MODULE: {}, ObjectKind.OPTIMIZER: {}}
        for each in objects:
            by_kind.get(reader.kind_of(type(each)), {})[id(each)] = each
        inner: set[int] = set()
        for module in by_kind[ObjectKind.MODULE].values():
            if id(module) not in inner:
                inner.update(id(each) for path, each in modules.walk(module) if path)
        self.models = [each for key, each in by_kind[ObjectKind.MODULE].items() if key not in inner]
        self._optimizers = [each for each in by_kind[ObjectKind.OPTIMIZER].values() if optimizers.groups_of(each)]

    def _storages(self, tensors: Iterable[Any]) -> dict[int, int]:
        found = (self._reader.extents_of(each) for each in tensors if self._reader.is_tensor(each))
        return {extent.address: extent.size for extents in found for extent in extents}

    def _gradients(self, parameters: list[Any]) -> dict[int, int]:
        return self._storages(self._reader.autograd_of(each)[0] for each in parameters)

    def _state(self, chosen: list[Any]) -> dict[int, int]:
        return self._storages(
            value for each in chosen for values in optimizers.state_of(each).values() for value in values
        )

    def _optimized(self, chosen: list[Any]) -> list[Any]:
        found = (each for optimizer in chosen for group in optimizers.groups_of(optimizer) for each in group.parameters)
        return list({id(each): each for each in found if self._reader.is_tensor(each)}.values())

    def _parts(self, models: list[Any], chosen: list[Any]) -> dict[str, dict[int, int]]:
        parameters = list({id(each): each for each in (*_weights(models), *self._optimized(chosen))}.values())
        return {
            "state": self._state(chosen),
            "gradients": self._gradients(parameters),
            "parameters": self._storages(parameters),
        }

    def uses(self) -> dict[int, tuple[str, int]]:
        """Gives the use and the size of every weight, gradient and piece of state on the GPU, by address."""
        parts = self._parts(self.models, self._optimizers)
        return {address: (use, size) for use, storages in parts.items() for address, size in storages.items()}

    def addresses_of(self, models: list[Any]) -> set[int]:
        """Gives where some models' weights, gradients and state are."""
        parts = self._parts(models, self.optimizers_of(models))
        return {address for storages in parts.values() for address in storages}

    def bucket_bytes(self) -> int:
        return sum(
            modules.ddp_bucket_bytes(each, self._reader) for model in self.models for _, each in modules.walk(model)
        )

    def containing(self, module: Any) -> Any:
        """Gives the whole model that a module is part of."""
        return next((model for model in self.models if any(each is module for _, each in modules.walk(model))), module)

    def owning(self, weights: list[Any]) -> list[Any]:
        """Gives the models that have any of these weights."""
        wanted = set(map(id, weights))
        return [each for each in self.models if not wanted.isdisjoint(map(id, modules.parameters(each)))]

    def weight_bytes(self, model: Any) -> int:
        return sum(map(self._reader.local_bytes, modules.parameters(model)))

    def likeliest_model(self, optimizer: Any = None) -> Any:
        """Gives the model that an optimizer trains, or else the largest on the GPU. There may be none."""
        trained = set(map(id, self._optimized([optimizer] if optimizer is not None else self._optimizers)))

        def weight(model: Any) -> tuple[int, int]:
            own = modules.parameters(model)
            return sum(self._storages(each for each in own if id(each) in trained).values()), sum(
                self._storages(own).values()
            )

        best = max(self.models, key=weight, default=None)
        return best if best is not None and any(weight(best)) else None

    def optimizers_of(self, models: list[Any]) -> list[Any]:
        """With no models, it gives all."""
        own = set(map(id, _weights(models)))
        return [each for each in self._optimizers if not models or not own.isdisjoint(map(id, self._optimized([each])))]

    def _unoptimized(
        self, models: list[Any], trained: Mapping[int, int], names: Mapping[int, str]
    ) -> Unoptimized | None:
        """`trained` has the size of each weight that requires a gradient, and `names` each model's variable, by id."""
        optimized, weights = set(map(id, self._optimized(self.optimizers_of(models)))), _weights(models)
        left = trained.keys() - optimized
        # Under sharding or with master weights, an optimizer has other tensors than the model does.
        if not left or not optimized or not optimized <= set(map(id, weights)):
            return None
        own = [trained.keys() & set(map(id, modules.parameters(each))) for each in models]
        return Unoptimized(
            sum(trained[each] for each in left),
            sum(self._gradients([each for each in weights if id(each) in left]).values()),
            is_running_model=bool(own[0]) and own[0] <= left,
            name=next((names.get(id(model)) for model, keys in zip(models, own, strict=True) if keys == left), None),
        )

    def facts(self, models: list[Any], names: Mapping[int, str] | None = None) -> ModelFacts | None:
        """The model that failed comes first. With none, it goes by the optimizers' parameters."""
        reader, chosen = self._reader, self.optimizers_of(models)
        parameters = _weights(models) if models else self._optimized(chosen)
        tree = list(modules.walk(models[0])) if models else []
        if (tied := structure.weight_to_be_tied(tree)) is not None and not reader.extents_of(tied):
            parameters = [each for each in parameters if each is not tied]
        if not parameters:
            return None
        sizes = {id(each): reader.local_bytes(each) for each in parameters}
        loaded = [each for each in parameters if reader.extents_of(each)]
        trained = {id(each): sizes[id(each)] for each in loaded if reader.facts_of(each).requires_grad}
        groups = [group for each in chosen for group in optimizers.groups_of(each)]
        group_bytes = [sum(trained.get(id(each), 0) for each in group.parameters) for group in groups]
        copies = [group.state_copies for group in groups]
        in_float32 = sum(sizes[id(each)] for each in parameters if reader.facts_of(each).is_float32)
        way = next((f" ({group.way})" for group in groups if group.way), "")
        return ModelFacts(
            weight_bytes=sum(sizes.values()),
            loaded_bytes=sum(sizes[id(each)] for each in loaded),
            trained_bytes=sum(trained.values()),
            largest_bytes=max(sizes.values()),
            gradient_bytes=sum(self._gradients(parameters).values()),
            is_float32=2 * in_float32 > sum(sizes.values()),
            layers=structure.layers(tree),
            vocabulary=structure.vocabulary(tree),
            returns_to_full_size=structure.returns_to_full_size(tree),
            optimizer=optimizers.name_of(chosen[0]) + way if chosen else None,
            state_bytes=sum(self._state(chosen).values()),
            full_state_bytes=None
            if None in copies
            else sum(size * (each or 0) for size, each in zip(group_bytes, copies, strict=True)),
            step_bytes=max(
                (size for size, group in zip(group_bytes, groups, strict=True) if group.copies_all_weights), default=0
            ),
            can_fuse=all(group.can_fuse for group in groups),
            unoptimized=self._unoptimized(models, trained, names or {}),
        )
