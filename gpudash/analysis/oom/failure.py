"""The evidence about one failed allocation. It is plain data, and keeps no tensor alive."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from gpudash.analysis.breakdown import DriverFigures, Usage
from gpudash.analysis.oom.loops import Addition, Position
from gpudash.model.memory_usage import Holder
from gpudash.model.oom import USES, InForce, Phase
from gpudash.model.settings import Value
from gpudash.model.snapshot import Frame

FAILED_CALL = "the failed call"
"""The holder of what only the frames inside a model or an optimizer had."""
STORED, HANDLED = "stored traceback", "exception being handled"
"""How the name of a holder begins that is an earlier error."""

BackwardPass = Literal["in this turn", "after the loop", "none in sight"]
"""When the calling code runs backward, seen from the loop around the model's call."""


class Layers(NamedTuple):
    """A model's lists of blocks, such as a transformer's layers or a ResNet's four stages."""

    paths: tuple[str, ...]
    length: int
    """How many blocks they have in all."""
    leaves_each: float
    input_share: float
    """A block's input, as a share of what the block saves for backward."""
    share: float
    """What all the blocks save, as a share of what the model does."""
    largest_share: float
    """The same for the largest block."""


class Unoptimized(NamedTuple):
    """The weights that require gradients although the optimizers have only others, as a teacher's often do."""

    size: int
    gradient_bytes: int
    is_running_model: bool
    """Whether they are all the trainable weights of the model that failed."""
    name: str | None
    """The variable of the model, if they are one whole model."""


@dataclass(frozen=True, kw_only=True)
class ModelFacts:
    """The model that was being run or loaded, with any others in the same step, and their optimizers.

    Of a sharded model, sizes are this process's part.
    """

    weight_bytes: int
    """Wherever they are now."""
    loaded_bytes: int
    """The weights that are on this GPU."""
    trained_bytes: int
    """The weights on this GPU that get gradients."""
    largest_bytes: int
    """Of one weight."""
    gradient_bytes: int
    is_float32: bool
    layers: Layers | None
    vocabulary: int | None
    """The width of its last layer, if that is far wider than its input."""
    returns_to_full_size: bool
    """Whether it is shaped like a U-Net, whose last blocks save the most."""
    optimizer: str | None
    state_bytes: int
    full_state_bytes: int | None
    """After the first step, or `None` for an optimizer that we do not know."""
    step_bytes: int
    """The temporaries of a step that updates all weights at once, which is torch's default."""
    can_fuse: bool
    unoptimized: Unoptimized | None


@dataclass(frozen=True, kw_only=True)
class Situation:
    """What the program was doing, as its frames and torch's state on its thread tell."""

    phase: Phase | None = None
    module: str | None = None
    model_name: str | None = None
    """The user's variable for the model, if there are several."""
    operation: str | None = None
    """The module's class, or in backward the operator."""
    in_force: InForce = field(default_factory=InForce)
    model: ModelFacts | None = None
    is_compiled: bool = False
    is_in_eval_mode: bool = False
    is_being_built: bool = False
    """Then the model has more weights than are known."""
    backward: BackwardPass = "in this turn"
    retains_graph: bool = False
    batch_size: int | None = None
    sequence_length: int | None = None
    most_tokens: int | None = None
    """The length up to which text was being generated."""
    beams: int = 1
    """How many rows of the batch each prompt has."""
    has_labels: bool = False
    """Whether the model was asked for its loss too."""
    input_requires_grad: bool = False
    progress: float = 1.0
    """The share of the model's forward pass that was done."""
    asks_for_scores: bool = False
    """Whether the request was for a matrix of attention scores."""
    positions: tuple[Position, ...] = ()
    """Where the program's code stood, innermost first."""
    had_been_climbing: bool = False
    """Whether the sampler had seen allocated memory rise steadily."""
    is_expandable: bool = False
    can_expand: bool = True

    @cached_property
    def words_ahead(self) -> set[str]:
        """The words of all the user's code that may still run."""
        return {word for each in self.positions if each.is_users for word in each.words_ahead()}

    @property
    def chains_graphs(self) -> bool:
        """Whether the code keeps one turn's graph alive for a later backward pass."""
        return self.backward == "after the loop" or self.retains_graph

    @property
    def is_in_a_pass(self) -> bool:
        return self.phase in ("forward", "backward", "inference")


class Label(NamedTuple):
    """One name of a holder."""

    text: str
    place: str = ""
    """Of a local, as in " in train()"."""
    is_code: bool = False

    def __str__(self) -> str:
        return self.text + self.place

    @property
    def quoted(self) -> str:
        """Sets an expression off from the words around it, as in "`kept` in evaluate()"."""
        return f"`{self.text}`{self.place}" if self.is_code else str(self)

    @property
    def words(self) -> list[str]:
        """Gives `model` and `outputs` for `model.outputs`."""
        return re.findall(r"[^\W\d]\w*", self.text) or [""]

    @property
    def container(self) -> str:
        """Gives the name by which code would add to it: `outputs` for `model.outputs["logits"]`."""
        return Label(re.sub(r"\[[^]]*\]", "", self.text)).words[-1]


@dataclass(frozen=True, kw_only=True)
class HolderFacts:
    """A holder, with what tells whether it was growing."""

    holder: Holder
    labels: tuple[Label, ...]
    """Its own name, and then those that share its memory."""
    bytes_by_use: Mapping[str, int]
    items: int = 0
    """If it is a container."""
    piece_bytes: int | None = None
    """If it is one tensor, the size of another that could be joined to it."""
    has_graph: bool = False
    is_tiny: bool = False
    """Whether each of its tensors is only a few numbers, as a loss is, apart from its graph."""
    is_a_librarys: bool = False
    """Whether it is a local of a library's function or of the failed call, which the user cannot change."""
    is_of_model: bool = False
    """Whether it has some of the weights, gradients or state of the model that was running."""


class KvCache(NamedTuple):
    """A KV cache, as far as it had been made."""

    size: int
    tokens: int
    filled: float
    """The share of the layers that had theirs."""
    grows: bool
    """Whether it gets longer with each token."""


@dataclass(frozen=True, kw_only=True)
class Occupants:
    """What the allocated memory was."""

    bytes_by_use: Mapping[str, int]
    """Without activations and the KV cache if those cannot be told from the other memory."""
    holders: tuple[HolderFacts, ...] = ()
    passes: int = 0
    """How many forward passes have a graph alive."""
    score_bytes: int = 0
    """The activations that are matrices of attention scores."""
    largest_activations: tuple[int, ...] = ()
    """The sizes of the few largest."""
    last_pass: tuple[int, int] = (0, 0)
    """What the pass before an optimizer's step had saved, going by its graph, and its largest tensor."""
    kv_cache: KvCache | None = None
    additions_elsewhere: frozenset[Addition] = frozenset()
    """What the user's hooks, methods and other functions add to, which need not be on the stack."""
    note: str | None = None

    @property
    def is_complete(self) -> bool:
        return self.bytes_by_use.keys() == USES.keys()


class Replayed(NamedTuple):
    """What a replay of the history showed of one allocator setting."""

    setting: str
    value: Value
    spare: int | None
    """What would have been left after the request, or `None` if the run would still have failed."""


@dataclass(frozen=True, kw_only=True)
class Failure:
    """All that is known of one failed allocation."""

    time: float | None
    device: int
    requested: int
    usage: Usage
    driver: DriverFigures
    limit: int | None
    """What the memory fraction allows, if it is known to be set."""
    stack: tuple[Frame, ...]
    line: str | None
    library_line: str | None
    situation: Situation
    occupants: Occupants | str
    """Or why they are not known."""
    replays: tuple[Replayed, ...] = ()

    @property
    def free(self) -> int:
        return self.driver.free if isinstance(self.driver.free, int) else 0

    @property
    def is_capped(self) -> bool:
        """Whether a memory fraction is set, and the GPU itself had room."""
        return self.limit is not None and self.requested <= self.free

    @property
    def available(self) -> int:
        """All that this process's allocator could have had."""
        whole = self.usage.reserved + self.free
        return whole if self.limit is None else max(self.usage.reserved, min(whole, self.limit))

    @property
    def lacking(self) -> int:
        """What this one request lacked, had there been no gaps."""
        return max(0, self.usage.in_use + self.requested - self.available)

    @property
    def locked_cache(self) -> int:
        """The cache that torch would have released to make room, had a graph capture not forbidden it."""
        parts = self.usage.cache_parts
        return parts[0] if self.situation.in_force.graph_capture and not isinstance(parts, str) else 0

    @property
    def holders(self) -> tuple[HolderFacts, ...]:
        return () if isinstance(self.occupants, str) else self.occupants.holders
