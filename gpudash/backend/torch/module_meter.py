"""Measures the memory of each module through one step, with hooks that it removes afterwards."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Any

from gpudash.backend.python import inside
from gpudash.backend.torch import dynamo, modules, optimizers, torch_access
from gpudash.backend.torch.saved_tensors import OUTSIDE, SavedTensorCounter
from gpudash.backend.torch.tensors import TensorReader
from gpudash.model.units import format_bytes

Sizes = dict[tuple[str, ...], tuple[str, Counter[str]]]
"""For each module's path, its class and its own sizes."""


def is_module(thing: object) -> bool:
    return isinstance(thing, torch_access.load().nn.Module)


def _is_lazy(tensor: Any) -> bool:
    return bool(torch_access.load().nn.parameter.is_lazy(tensor))


def running_eagerly() -> contextlib.AbstractContextManager[object]:
    """Dynamo would trace the hooks and compile again, so inside this block compiled code runs as it was written."""
    stance: contextlib.AbstractContextManager[object] = torch_access.load().compiler.set_stance("force_eager")
    return stance


class ModuleMeter:
    """Follows the calls of modules on the thread that makes it. It keeps the models alive, so it must not be kept."""

    def __init__(self, model: Any = None) -> None:
        """With no model, it measures every one that is called, and counts saved tensors only during those calls."""
        self._reader, self._thread = TensorReader(0), threading.get_ident()
        self._models: list[Any] = []
        self._known: set[int] = set()
        self._running: list[Any] = []
        self._is_given = model is not None
        self._saved = SavedTensorCounter(self._reader, lambda: self._running[-1] if self._running else None)
        self._gradients: dict[int, int] = {}
        """By the id of the parameter, as is the next."""
        self._state: dict[int, int] = {}
        self._has_stepped = self._has_run = self._is_closing = False
        self._hooks = contextlib.ExitStack()
        self._first = model

    def open(self) -> None:
        hooks = torch_access.load().nn.modules.module
        self._hooks.enter_context(self._saved.giving_way_to_torch_func())
        self._hooks.enter_context(hooks.register_module_forward_pre_hook(self._before_call))
        self._hooks.enter_context(hooks.register_module_forward_hook(self._after_call, always_call=True))
        if self._is_given:
            self._add_model(self._first)
            self._saved.begin()

    def close(self) -> None:
        """Any thread may call it. If the step is inside a module on another, the hooks go as that call ends."""
        self._is_closing = True
        self._saved.end()
        if not self._saved.is_on:
            self._hooks.close()

    def _add_model(self, model: Any) -> None:
        inner = [each for _, each in modules.walk(model)]
        self._known.update(map(id, inner))
        self._models = [each for each in self._models if not any(each is other for other in inner)] + [model]
        for module in inner:
            if any(map(_is_lazy, _weights_and_buffers(module))):  # its own hook makes them, and ours then follows
                self._hooks.enter_context(module.register_forward_pre_hook(self._after_lazy_start))
            else:
                self._follow_weights(module)

    def _after_lazy_start(self, module: Any, _: object) -> None:
        if not dynamo.is_being_traced():
            dynamo.run_hook("measuring a module", self._follow_weights, module)

    def _follow_weights(self, module: Any) -> None:
        self._note_weights(module)
        for parameter in modules.own_parameters(module) if self._is_given else ():
            if parameter.requires_grad and parameter.is_leaf:  # a step may drop its gradients before it ends
                self._hooks.enter_context(parameter.register_post_accumulate_grad_hook(self._after_gradient))

    def _after_gradient(self, parameter: Any) -> None:
        dynamo.run_hook("measuring a gradient", self._note_gradient, parameter)

    def _note_weights(self, module: Any) -> None:
        with self._reader.quietly():
            for tensor in _weights_and_buffers(module):
                self._saved.weights.update(self._reader.storages_of(tensor).items())

    def _is_followed(self) -> bool:
        return threading.get_ident() == self._thread and not torch_access.in_backward()

    def _before_call(self, module: Any, _: object) -> None:
        if not dynamo.is_being_traced() and self._is_followed():
            dynamo.run_hook("measuring a module", self._enter, module)

    def _after_call(self, module: Any, *_: object) -> None:
        if not dynamo.is_being_traced() and self._is_followed():
            dynamo.run_hook("measuring a module", self._leave, module)

    def _enter(self, module: Any) -> None:
        if not (self._is_given or self._running or self._is_closing):
            if id(module) not in self._known:
                self._add_model(module)
            self._saved.begin()
        if id(module) in self._known:
            self._has_run = True
            self._running.append(module)
            self._note_weights(module)  # FSDP swaps them for each call

    def _leave(self, module: Any) -> None:
        if self._running and self._running[-1] is module:
            self._running.pop()
        if not self._running and not self._is_given:
            self.close() if self._is_closing else self._saved.end()

    def _note_gradient(self, parameter: Any) -> None:
        with self._reader.quietly():
            if (gradient := self._reader.autograd_of(parameter)[0]) is not None:
                self._gradients[id(parameter)] = self._reader.local_bytes(gradient)

    def _parameters(self) -> Iterator[Any]:
        return (each for model in self._models for each in modules.parameters(model))

    def note_step(self, optimizer: Any) -> None:
        """Call it after each optimizer's step, while the gradients are still there."""
        reader, state = self._reader, optimizers.state_of(optimizer)
        for parameter in self._parameters():
            self._note_gradient(parameter)
            with reader.quietly():
                tensors = filter(reader.is_tensor, state.get(id(parameter), ()))
                beside = [each for each in tensors if reader.device_of(each) == reader.device_of(parameter)]
                if sizes := [reader.local_bytes(each) for each in beside if reader.facts_of(each).shape]:
                    self._state[id(parameter)] = sum(sizes)
        self._has_stepped = True

    def sizes(self) -> Sizes:
        """Several models are put under one root, each by its class."""
        for parameter in self._parameters():
            self._note_gradient(parameter)
        saved, counted = self._saved.peak(), set[int]()
        found: Sizes = {(): ("all models", Counter())} if len(self._models) != 1 else {}
        for number, model in enumerate(self._models):
            kind = inside.name_of_class(type(model))
            top = () if len(self._models) == 1 else (kind if (kind,) not in found else f"{kind}_{number}",)
            for path, module in modules.walk(model):
                sizes = Counter(activation_bytes=0 if id(module) in counted else saved[id(module)])
                for each in (each for each in modules.own_parameters(module) if id(each) not in counted):
                    with self._reader.quietly():
                        sizes["parameter_bytes"] += self._reader.local_bytes(each)
                    sizes.update(
                        gradient_bytes=self._gradients.get(id(each), 0), optimizer_bytes=self._state.get(id(each), 0)
                    )
                    counted.add(id(each))
                counted.add(id(module))
                found[(*top, *path)] = inside.name_of_class(type(module)), sizes
        return found

    def notes(self) -> list[str]:
        outside, is_partial = self._saved.peak()[OUTSIDE], self._saved.was_interrupted
        candidates = {
            "No module was called during the step, so there are no activations.": not self._has_run,
            "No optimizer stepped, so no optimizer state is counted.": not self._has_stepped,
            f"Another {format_bytes(outside)} was saved outside the model, as by the loss.": outside,
            "Some activations are missing, since torch.func or other saved-tensor hooks were in use.": is_partial,
            "Compiled code was run eagerly, and saves less when it is compiled.": dynamo.has_compiled(),
        }
        return [text for text, applies in candidates.items() if applies]


def _weights_and_buffers(module: Any) -> list[Any]:
    return [*modules.own_parameters(module), *modules.own_buffers(module).values()]
