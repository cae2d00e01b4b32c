"""Reads from the objects that a search of the heap has found what they tell about an OOM."""

import re
from dataclasses import replace
from typing import Any

from gpudash.analysis.oom import growth, loops
from gpudash.analysis.oom.failure import Label, Situation
from gpudash.backend.python import inside
from gpudash.backend.torch import modules
from gpudash.backend.torch.tensors import ObjectKind, TensorFacts
from gpudash.evidence import graphs
from gpudash.evidence.training import ModelInventory
from gpudash.holdings import names
from gpudash.holdings.scan import HeapSearch

_KV_CACHE = re.compile(r"(^|_)(kv|k|v|key|value)_?caches?$|^cache_[kv]$|^past(_key_values?|_kv)?$")
_STEP_METHODS = ("forward", "training_step", "validation_step")


def _is_library_cache(cls: type) -> bool:
    bases = inside.bases_of(cls)
    return any(
        inside.name_of_class(each) == "Cache" and "transformers" in inside.module_of_class(each) for each in bases
    )


def _library_caches(search: HeapSearch, classes: list[type]) -> list[Any]:
    wanted = {id(each) for each in classes if _is_library_cache(each)}
    return [each for each in search.members(None) if id(type(each)) in wanted]


def _kv_cache_addresses(search: HeapSearch, inventory: ModelInventory, caches: list[Any]) -> set[int]:
    found = set(search.reach.of(list(map(id, caches)))) if caches else set()
    named = (each for each in search.claims if _KV_CACHE.search(Label(each.name.text).words[-1]))
    found.update(address for each in named for address in each.uses)
    for _, module in (each for model in inventory.models for each in modules.walk(model)):
        buffers = (value for name, value in modules.own_buffers(module).items() if _KV_CACHE.search(name))
        found.update(extent.address for each in buffers for extent in search.reader.extents_of(each))
    return found


def _users_functions(inventory: ModelInventory, classes: list[type], situation: Situation) -> list[Any]:
    """Gives those that a step may have called: global ones, methods of modules or that its loop names, and hooks."""
    found = list(names.user_namespace().values())
    words = {word for each, _ in loops.under_loops(situation.positions) for word in each.words_of_this_turn()}
    namespaces = (inside.namespace_of(base) for each in classes for base in inside.bases_of(each))
    found += [namespace[word] for namespace in namespaces for word in words & namespace.keys()]
    for _, module in (each for model in inventory.models for each in modules.walk(model)):
        hooks = (value for name, value in modules.other_attributes(module).items() if name.endswith("_hooks"))
        found += [each for table in hooks for each in inside.items_of(table)]
        found += [inside.namespace_of(type(module)).get(name) for name in _STEP_METHODS]
    return [each for each in found if names.is_users_function(each)]


class HeapObservations:
    """Plain data about the heap's objects. Make it while the search still has them."""

    def __init__(self, search: HeapSearch, situation: Situation, *, is_unchanged: bool) -> None:
        """`is_unchanged` says that nothing has been allocated since the OOM. Otherwise the graphs may be later ones."""
        reader = search.reader
        self.tensors: dict[int, TensorFacts] = {}
        """The largest tensor on each storage, by address."""
        self.with_graph: set[int] = set()
        for tensor in search.members(ObjectKind.TENSOR):
            for extent in reader.extents_of(tensor):
                if extent.address not in self.tensors or extent.used == extent.size:
                    self.tensors[extent.address] = reader.facts_of(tensor)
                if reader.autograd_of(tensor)[1] is not None:
                    self.with_graph.add(extent.address)
        inventory = ModelInventory(reader, search.members(ObjectKind.MODULE, ObjectKind.OPTIMIZER))
        self.uses = inventory.uses()
        self.model, self.of_model = situation.model, set[int]()
        if is_unchanged and situation.phase not in (None, "loading"):
            self._complete_model(inventory)
        nodes = search.members(ObjectKind.NODE) if is_unchanged else []
        self.graphs = graphs.read(reader, nodes, has_checkpoints=bool(search.members(ObjectKind.CHECKPOINT)))
        classes = list({id(type(each)): type(each) for each in search.members(None)}.values())
        caches = _library_caches(search, classes)
        self.kv_cache, self.has_library_cache = _kv_cache_addresses(search, inventory, caches), bool(caches)
        is_dynamic = any("Dynamic" in inside.name_of_class(type(each)) for each in caches)
        self.kv_cache_grows = is_dynamic or growth.is_concatenating(situation)
        codes = {each.__code__ for each in _users_functions(inventory, classes, situation)}
        self.additions = frozenset(each for code in codes for each in loops.lasting_additions(code))

    def _complete_model(self, inventory: ModelInventory) -> None:
        """The frames may not have led to the model, or to its optimizer."""
        models, early = [] if (model := inventory.likeliest_model()) is None else [model], self.model
        found = inventory.facts(models)
        is_same = found and early and found.weight_bytes == early.weight_bytes
        if found and (not early or (is_same and found.optimizer and not early.optimizer)):
            self.model, self.of_model = found, inventory.addresses_of(models)

    def added_to(self, situation: Situation) -> Situation:
        """Adds what only the heap tells. What the frames told of the moment of failure counts for more."""
        in_force, found = (
            replace(situation.in_force, optimizer=self.model.optimizer if self.model else None),
            self.graphs,
        )
        if found and situation.phase in ("forward", "backward", "optimizer"):
            in_force = replace(
                in_force,
                autocast=in_force.autocast or found.autocast,  # the loss is often computed outside its block
                checkpointing=in_force.checkpointing or found.checkpointing,
                attention=in_force.attention or found.attention,
            )
            if situation.batch_size is None:
                is_of_text = self.model and self.model.vocabulary  # an image's patches are no sequence to shorten
                length = found.sequence_length if is_of_text else None
                situation = replace(situation, batch_size=found.batch_size, sequence_length=length)
        return replace(situation, model=self.model, in_force=in_force)
