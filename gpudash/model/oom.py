"""The report of an out-of-memory error."""

import html
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from gpudash.model.memory_usage import Breakdown, Holder, Pin
from gpudash.model.result import Result, Row
from gpudash.model.settings import Value
from gpudash.model.snapshot import Frame
from gpudash.model.units import format_bytes, printable

Cause = Literal["capacity", "fragmentation", "other_processes", "memory_fraction"]
Phase = Literal["loading", "forward", "backward", "optimizer", "inference"]

USES = {
    "parameters": "parameters",
    "gradients": "gradients",
    "state": "optimizer state",
    "activations": "activations",
    "kv_cache": "KV cache",
    "other": "other",
}
"""The keys of `bytes_by_use`, each with its words."""

LARGEST_STATED_REQUEST_BYTES = 1 << 60
"""Of a larger request, torch says only that it was larger."""

_ADVICE_IN_BRIEF = 3


@dataclass(frozen=True, kw_only=True, repr=False)
class Advice(Row):
    """One thing to do about an OOM.

    Attributes:
        setting: A key of `gpudash.settings`, if setting it to `value` does what the text says.
        saves_bytes: About how much it would take off the run's peak, or add to what the run can have.
        is_enough: Whether the run should then fit, or `None` if that cannot be estimated or is too close to call.
        changes: What the text says, for a program, as in `{"batch_size": 8}`. docs/oom.md lists the keys.
    """

    text: str
    setting: str | None = None
    value: Value | None = None
    saves_bytes: int | None = None
    is_enough: bool | None = None
    changes: Mapping[str, Value] = field(default_factory=dict, hash=False)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update({"changes": {}} | state)  # an older release pickled it without

    def __str__(self) -> str:
        return self.text + (f" gpudash.settings[{self.setting!r}] = {self.value!r}" if self.setting else "")


@dataclass(frozen=True, kw_only=True, repr=False)
class InForce(Row):
    """What was switched on when an allocation failed. `None` means that there was no evidence either way.

    Attributes:
        grad_mode: Whether the step was recording a graph for backward.
        attention: Such as "eager" or "sdpa".
        optimizer: Its class and how it runs, as in "AdamW (fused)".
        graph_capture: Whether a CUDA graph was being captured.
        handling_exception: Whether it failed inside the `except` block of an earlier error.
    """

    grad_mode: bool | None = None
    autocast: bool | None = None
    checkpointing: bool | None = None
    attention: str | None = None
    optimizer: str | None = None
    graph_capture: bool | None = None
    handling_exception: bool | None = None

    def __str__(self) -> str:
        switches = {"grad mode": self.grad_mode, "autocast": self.autocast, "checkpointing": self.checkpointing}
        words = [f"{name} {'on' if is_on else 'off'}" for name, is_on in switches.items() if is_on is not None]
        others = {
            f"{self.attention} attention": self.attention,
            str(self.optimizer): self.optimizer,
            "a CUDA graph capture": self.graph_capture,
            "an earlier exception being handled": self.handling_exception,
        }
        return ", ".join([*words, *(text for text, is_so in others.items() if is_so)])


@dataclass(frozen=True, kw_only=True, repr=False)
class GrowingHolder(Row):
    """A holder that was getting larger from step to step when memory ran out.

    Attributes:
        steps: How many it had kept. For a KV cache, a step is a token.
    """

    name: str
    size_bytes: int
    per_step_bytes: int | None
    steps: int | None


@dataclass(frozen=True, kw_only=True, repr=False)
class OomDiagnosis(Result):
    """Why an allocation failed, and what would help. The public `OomReport` describes the fields."""

    time: float | None
    device: int
    requested_bytes: int
    cause: Cause
    explanation: str
    line: str | None
    stack: tuple[Frame, ...]
    breakdown: Breakdown
    largest_free_block_bytes: int | None
    pins: tuple[Pin, ...]
    advice: tuple[Advice, ...]
    count: int = 1
    # A release's reports have none of the fields below.
    phase: Phase | None = None
    module: str | None = None
    library_line: str | None = None
    bytes_by_use: Mapping[str, int] | None = field(default=None, hash=False)
    holders: tuple[Holder, ...] = ()
    in_force: InForce | None = None
    growth: GrowingHolder | None = None
    bytes_to_come: Mapping[str, int] | None = field(default=None, hash=False)
    available_bytes: int | None = None
    needed_bytes: int | None = None
    place: str | None = None
    note: str | None = None

    def _headline(self) -> list[str]:
        times = f", {self.count:,} times" if self.count > 1 else ""
        is_unstated = self.requested_bytes >= LARGEST_STATED_REQUEST_BYTES
        size = "more than 1 EiB" if is_unstated else format_bytes(self.requested_bytes)
        first = f"Out of memory on cuda:{self.device}, asking for {size}{times}"
        uses = sorted((self.bytes_by_use or {}).items(), key=lambda each: -each[1])
        filled = ", ".join(f"{USES.get(use, use)} {format_bytes(size)}" for use, size in uses if size)
        lines = [
            first + (f", at {self.line}" if self.line else "."),
            self.place,
            filled and f"What filled it: {filled}.",
        ]
        return list(filter(None, lines))

    def _numbered_advice(self) -> list[str]:
        return [f"{number}. {advice}" for number, advice in enumerate(self.advice, 1)]

    def _cause(self) -> str:
        return f"Cause: {self.cause.replace('_', ' ')}. {self.explanation}"

    def in_brief(self) -> list[str]:
        """Gives the few lines that say where it failed, what filled the GPU and what to do first."""
        return [*self._headline(), self._cause(), *self._numbered_advice()[:_ADVICE_IN_BRIEF]]

    def paragraphs(self) -> list[str]:
        """Gives the report as text, without the breakdown."""
        largest, in_force = self.largest_free_block_bytes, str(self.in_force or "")
        holders = ", ".join(f"{each.name} ({format_bytes(each.size_bytes)})" for each in self.holders)
        details = [holders and f"Largest holders: {holders}.", in_force and f"In force: {in_force}.", self.note]
        return [
            *self._headline(),
            self._cause() + (f" The largest free block was {format_bytes(largest)}." if largest else ""),
            *map(str, self.pins),
            *self._numbered_advice(),
            *filter(None, details),
        ]

    def shown_fields(self) -> dict[str, str]:
        shown = super().shown_fields()
        return {name: shown[name] for name in ("requested_bytes", "cause", "line", "explanation")}

    def __repr__(self) -> str:
        return "\n".join([*map(printable, self.paragraphs()), "", repr(self.breakdown)])

    def _repr_html_(self) -> str:
        return "".join(f"<p>{html.escape(text)}</p>" for text in self.paragraphs()) + self.breakdown._repr_html_()
