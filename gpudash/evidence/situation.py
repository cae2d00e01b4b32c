"""Reads from the calls that led to a failed allocation what the program was doing. It searches no heap."""

import itertools
import math
from dataclasses import replace
from typing import Any

from gpudash.analysis.code_owners import Owner, is_generated
from gpudash.analysis.oom import loops, phases
from gpudash.analysis.oom.failure import Situation
from gpudash.analysis.oom.loops import Position
from gpudash.backend.python import inside
from gpudash.backend.torch import modules
from gpudash.backend.torch.tensors import ObjectKind, TensorFacts, TensorReader
from gpudash.evidence import backward_pass, graphs
from gpudash.evidence.calls import Call, tensors_in, within
from gpudash.evidence.structure import progress_at, takes_sequence_first
from gpudash.evidence.training import ModelInventory
from gpudash.model.oom import Phase
from gpudash.model.units import MIB

_RUNS_A_MODEL = ("_call_impl", "forward")
_BUILDS_OR_MOVES = ("__init__", "_apply")
_LEAST_PROGRESS = 0.02
_SEGMENT_ROUNDING = 2 * MIB
_LEAST_PROGRESS_TO_SHOW_GRAD_MODE = 0.2


def _is_of_aot_autograd(call: Call) -> bool:
    return "_aot_autograd" in call.place.filename


class SituationReader:
    """Works out one failure's situation. It keeps the frames and the models alive, so it must not be kept."""

    def __init__(self, reader: TensorReader, calls: list[Call], node: Any = None) -> None:
        """`calls` come innermost first. `node` is the autograd node that was running, if any."""
        self._reader, self._calls, self._node = reader, calls, node
        self._phase = "backward" if node is not None else phases.of_stack([each.place for each in calls])
        visible = {id(value): value for each in calls for value in each.visible().values()}
        self.inventory = ModelInventory(reader, within(reader, list(visible.values())))
        functions = _BUILDS_OR_MOVES if self._phase == "loading" else _RUNS_A_MODEL
        self._in_modules = [each for each in calls if each.function in functions and self._is(each, ObjectKind.MODULE)]
        self._depth_in_model = 0
        if self._in_modules and self._phase != "loading":
            self._depth_in_model = next(n for n, each in enumerate(calls, 1) if each is self._in_modules[-1])
        self.model = self._find_model()
        self._tree = [] if self.model is None else list(modules.walk(self.model))
        self._is_in_eval_mode = self.model is not None and not modules.is_training(self.model)
        self.models = [] if self.model is None else [self.model, *self._other_models()]
        """Those of the step, beginning with the one that failed."""

    def _is(self, call: Call, kind: ObjectKind) -> bool:
        return self._reader.kind_of(type(call.variables.get("self"))) is kind

    def _find_model(self) -> Any:
        inventory = self.inventory
        if self._in_modules:
            whole = inventory.containing(self._in_modules[-1].variables["self"])
            if inventory.weight_bytes(whole) or self._phase == "loading":  # a loss has no weights
                return whole
        if self._phase == "loading":  # a loader fills a model that is one of its own variables
            own = [
                each
                for each in inventory.models
                if any(each is value for call in self._calls for value in call.variables.values())
            ]
            return max(own, key=inventory.weight_bytes, default=None)
        if self._node is not None and (owners := inventory.owning(graphs.weights_of(self._reader, self._node))):
            return owners[0]
        stepping = next((each.variables["self"] for each in self._calls if self._is(each, ObjectKind.OPTIMIZER)), None)
        return inventory.likeliest_model(stepping)

    def _other_models(self) -> list[Any]:
        """Gives those that the graph leads back to, and the one that is trained if none of these is."""
        inventory = self.inventory
        if len(inventory.models) == 1 or self._phase not in ("forward", "backward"):
            return []
        inputs = self._tensors(self._in_modules[-1:])
        nodes = [self._node, *(self._reader.autograd_of(each)[1] for each in inputs)]
        found = inventory.owning(graphs.weights_behind(self._reader, [each for each in nodes if each is not None]))
        if not inventory.optimizers_of([self.model, *found]):
            trained = inventory.likeliest_model()
            found += [trained] if trained is not None and inventory.optimizers_of([trained]) else []
        return [each for each in found if each is not self.model]

    def _model_names(self) -> dict[int, str]:
        """Gives the user's variable for each model that has one, by id, if there are several models."""
        wanted = {id(each) for each in self.inventory.models if modules.parameters(each)}
        if len(wanted) <= 1:
            return {}
        variables = (each for call in self._calls if call.owner == Owner.USER for each in call.visible().items())
        return {
            id(value): name for name, value in variables if id(value) in wanted and name[0] != "_" and name != "self"
        }

    def _tensors(self, calls: list[Call]) -> list[Any]:
        return tensors_in(self._reader, [value for each in calls for value in each.variables.values()])

    def _operands(self) -> list[Any]:
        """Gives the tensors of the innermost calls, and those that the failing statement names."""
        inner = [each for each in self._calls if each.owner <= Owner.TORCH][:3]
        first = next((each for each in inner if each.owner <= Owner.LIBRARY), None)
        words = first.position().statement.words if first else ()
        named = [first.visible().get(word) for word in words] if first else []
        below = list(itertools.takewhile(lambda each: each is not first, inner))
        return tensors_in(self._reader, named) + self._tensors(below)

    def _has_graph(self, tensors: list[Any]) -> bool:
        return any(self._reader.autograd_of(each)[1] is not None for each in tensors)

    def _grad_mode(self, of_thread: bool | None, progress: float) -> bool | None:
        """A checkpoint, a custom function and a frozen part turn it off inside a pass that does record."""
        is_compiled_for_backward = any(_is_of_aot_autograd(each) and each.function == "forward" for each in self._calls)
        if self._phase in ("backward", "optimizer") or of_thread or is_compiled_for_backward:
            return True
        if self._has_graph(
            self._tensors(self._calls[: self._depth_in_model]) if self._depth_in_model else self._operands()
        ):
            return True if self._depth_in_model or of_thread is None else of_thread
        would_show = self._depth_in_model and progress > _LEAST_PROGRESS_TO_SHOW_GRAD_MODE
        return False if would_show else of_thread

    def _refined_phase(self, grad_mode: bool | None) -> Phase | None:
        if self._phase == "forward":
            return "inference" if grad_mode is False else "forward"
        if self._phase or grad_mode is False:
            return self._phase or "inference"
        if self._has_graph(self._operands()):
            return "forward"
        # An evaluation loop often turns grad mode off only around the model's call.
        return "inference" if self._is_in_eval_mode and loops.under_loops(self._positions()) else None

    def _module(self) -> tuple[int | None, str | None]:
        """Gives the place in the model's tree of the module that was running, and what ran there."""
        if self._in_modules:
            places = {id(each): index for index, (_, each) in enumerate(self._tree)}
            running = [each.variables["self"] for each in self._in_modules]
            module = next((each for each in running if id(each) in places), running[0])  # a helper may be in no model
            return places.get(id(module)), inside.name_of_class(type(module))
        if self._node is None:
            return None, None
        weights = set(map(id, graphs.weights_of(self._reader, self._node)))
        owners = (
            n for n, (_, each) in enumerate(self._tree) if not weights.isdisjoint(map(id, modules.own_parameters(each)))
        )
        return max(owners, default=None), inside.name_of_class(type(self._node))

    def _input(self) -> TensorFacts | None:
        """Describes the first tensor that the model was called with, with the batch as its first dimension."""
        found = None
        for call in reversed(self._in_modules if self._depth_in_model else []):
            arguments = [value for name, value in call.variables.items() if name != "self"]
            described = map(self._reader.facts_of, tensors_in(self._reader, arguments))
            first = next((each for each in described if len(each.shape) > 1), None)
            if first and graphs.sequence_length(first) and takes_sequence_first(call.variables["self"]):
                length, batch, *rest = first.shape
                return first._replace(shape=(batch, length, *rest))
            found = found or first
        return found

    def _asks_for_scores(self, requested: int) -> bool:
        """Attention scores have a row and a column for each position of a query or of other scores."""
        codes = (each.frame.f_code for each in self._calls[: self._depth_in_model])
        is_attention = any("softmax" in name.lower() for code in codes for name in code.co_names)  # not a square image
        for facts in map(self._reader.facts_of, self._operands() if is_attention else ()):
            *rows, width = facts.shape or (0,)
            if len(rows) > 1 and (rows[-1] == width or rows[-1] >= 2 * width) and facts.is_floating:
                sizes = (math.prod(rows) * rows[-1] * element for element in (1, 2, 4))
                if any(0 <= requested - size < _SEGMENT_ROUNDING < size for size in sizes):
                    return True
        return False

    def _progress_of_compiled_code(self) -> float | None:
        """Compiled modules leave no frames, so this goes by how much of the generated function has run."""
        for each in self._calls:
            if is_generated(each.place):
                return max(_LEAST_PROGRESS, each.offset / len(each.frame.f_code.co_code))
        return 0.5 if any(map(_is_of_aot_autograd, self._calls)) else None  # an interpreted graph does not tell

    def _positions(self) -> tuple[Position, ...]:
        return tuple(
            each.position(is_in_model=depth < self._depth_in_model)
            for depth, each in enumerate(self._calls)
            if each.owner <= Owner.LIBRARY
        )

    def _attribute(self, name: str, *, of: str | None = None) -> list[Any]:
        """Gives an attribute of each module that has it, or of each such module's attribute `of`."""
        owners = [module if of is None else inside.instance_dict(module).get(of) for _, module in self._tree]
        return [found for each in owners if (found := inside.instance_dict(each).get(name)) is not None]

    def _generation_option(self, name: str) -> int | None:
        found = (inside.instance_dict(each.variables.get("generation_config")).get(name) for each in self._calls)
        return next((each for each in found if type(each) is int), None)

    def read(self, requested: int, so_far: Situation) -> Situation:
        """Adds to `so_far`, which has what torch's state on the failing thread tells, if that was seen."""
        (index, operation), of_thread = self._module(), so_far.in_force
        model_names, positions = self._model_names(), self._positions()
        facts = self.inventory.facts(self.models, model_names)
        compiled = self._progress_of_compiled_code()
        progress = compiled or progress_at(self._tree, index if self._phase == "forward" else None)
        grad_mode = self._grad_mode(of_thread.grad_mode, progress)
        phase, first, asks_for_scores = self._refined_phase(grad_mode), self._input(), self._asks_for_scores(requested)
        in_sdpa = any("scaled_dot_product_attention" in each.statement.words for each in positions[:1])
        configured = (
            each for each in self._attribute("_attn_implementation_internal", of="config") if type(each) is str
        )
        is_checkpointed = any(each is True for each in self._attribute("gradient_checkpointing")) or any(
            each.place.filename.endswith("checkpoint.py") and each.owner == Owner.TORCH for each in self._calls
        )
        in_force = replace(
            of_thread,
            grad_mode=None if phase == "loading" else grad_mode,
            autocast=of_thread.autocast if phase in ("forward", "inference") else of_thread.autocast or None,
            checkpointing=is_checkpointed or None,
            attention=next(configured, "sdpa" if in_sdpa else "eager" if asks_for_scores else None),
            optimizer=facts.optimizer if facts else None,
        )
        has_optimizer = self.model is not None and bool(self.inventory.optimizers_of([self.model]))
        callers = [each for each in self._calls[self._depth_in_model :] if each.owner <= Owner.LIBRARY]
        return replace(
            so_far,
            phase=phase,
            module=None if index is None else ".".join(self._tree[index][0]),
            model_name=model_names.get(id(self.model)),
            operation=operation,
            in_force=in_force,
            model=facts,
            is_compiled=any(each.place.filename.endswith("eval_frame.py") for each in self._calls),
            is_in_eval_mode=self._is_in_eval_mode,
            is_being_built=phase == "loading" and any(each.function == "__init__" for each in self._in_modules),
            backward=backward_pass.find(callers, self.model, has_optimizer=has_optimizer),
            retains_graph=backward_pass.retains_graph(callers),
            batch_size=first and first.shape[0],
            sequence_length=graphs.sequence_length(first) if first else None,
            most_tokens=self._generation_option("max_length"),
            beams=self._generation_option("num_beams") or 1,
            has_labels=any(self._reader.is_tensor(each.variables.get("labels")) for each in self._in_modules),
            input_requires_grad=bool(first and first.requires_grad),
            progress=progress if phase in ("forward", "inference") else 1.0,
            asks_for_scores=asks_for_scores and not in_sdpa,
            positions=positions,
        )
