"""Infers what each allocation is for, from its stack and from what it outlives."""

import enum
import re

import numpy as np

from gpudash.analysis.code_owners import path_of
from gpudash.analysis.packing import Ints, Mask
from gpudash.analysis.snapshot.replay import Allocations
from gpudash.analysis.snapshot.sites import any_in_stack
from gpudash.analysis.snapshot.tables import NO_STACK, Tables
from gpudash.model.units import CUBLAS_WORKSPACE_BYTES


class Use(enum.IntEnum):
    """What an allocation is for."""

    PARAMETERS = 0
    ACTIVATIONS = enum.auto()
    GRADIENTS = enum.auto()
    OPTIMIZER_STATE = enum.auto()
    TEMPORARIES = enum.auto()
    WORKSPACES = enum.auto()
    OTHER = enum.auto()
    UNKNOWN = enum.auto()


NAMES = [use.name.lower().replace("_", " ") for use in Use]

# Against "path function". The first that any frame of a stack matches decides.
_RULES = {
    Use.GRADIENTS: r" torch::autograd::Engine::|\.py backward$|/torch/autograd/__init__\.py grad$",
    Use.PARAMETERS: r"/torch/nn/modules/\w+\.py (_apply|__init__|load_state_dict)$| from_pretrained$"
    r"|/transformers/core_model_loading\.py ",  # it loads on threads of its own
    Use.ACTIVATIONS: r"/torch/nn/modules/module\.py _call_impl$| forward$",
    Use.OPTIMIZER_STATE: r"/torch/optim/\w+\.py ",  # last, since a closure runs all the rest inside a step
}


_DDP_BUCKETS = re.compile(r"/torch/nn/parallel/distributed\.py (_ddp_init_helper|_pre_forward)$")
_BUCKETS = -1
"""Stands for DDP's buckets until `infer`, since they are gradients that are made outside any backward pass."""


def uses_of_stacks(tables: Tables) -> Ints:
    texts = [f"{path_of(frame)} {frame.name}" for frame in tables.frames]
    matches = [any_in_stack(tables, [bool(re.search(rule, text)) for text in texts]) for rule in _RULES.values()]
    uses = np.select(matches, list(_RULES), Use.OTHER)
    # Only where DDP itself allocates: under those functions it also moves the inputs.
    is_ddp = [bool(_DDP_BUCKETS.search(text)) for text in texts]
    for stack in np.flatnonzero(any_in_stack(tables, is_ddp)).tolist():
        python = (frame for frame in tables.frames_of(stack) if tables.frames[frame].filename.endswith(".py"))
        uses[stack] = _BUCKETS if is_ddp[next(python)] else uses[stack]
    uses[NO_STACK] = Use.UNKNOWN
    return uses


def _outlives_phase(allocations: Allocations, in_phase: Mask, borders: Ints) -> Mask:
    """Whether it is still alive at the next border, or when something is next allocated outside the phase."""
    others = np.sort(np.append(allocations.born[~in_phase], borders))
    phase_ends: Ints = others[np.searchsorted(others, allocations.born, "right")]
    return allocations.died >= phase_ends


def _fits_no_weight(allocations: Allocations, uses: Ints) -> Mask:
    """Marks what cannot be a weight's gradient, because nothing of its size is there to be the weight."""
    is_weight = uses == Use.PARAMETERS
    is_weight |= (allocations.born == 0) | (uses == Use.OTHER) & (not is_weight.any())
    return ~np.isin(allocations.size, allocations.size[is_weight]) if is_weight.any() else np.zeros(len(uses), bool)


def infer(allocations: Allocations, by_stack: Ints, borders: Ints) -> Ints:
    """Gives each allocation's `Use`.

    `borders` are the first moments after an optimizer has begun something, and after the history.
    """
    uses, is_traced = by_stack[allocations.stack], allocations.born > 0
    if (is_traced & (uses == Use.GRADIENTS)).any():
        # Autograd's threads have no Python frames. The call of backward() itself has, when it makes the first gradient.
        uses[is_traced & (uses == Use.UNKNOWN)] = Use.GRADIENTS
    for phase in (Use.GRADIENTS, Use.OPTIMIZER_STATE):
        in_phase = uses == phase
        uses[in_phase & is_traced & ~_outlives_phase(allocations, in_phase, borders)] = Use.TEMPORARIES
    # A history can end inside backward, and a hook or a checkpoint can allocate there, so outliving is not enough.
    is_gradient = is_traced & (uses == Use.GRADIENTS)
    uses[is_gradient & _fits_no_weight(allocations, uses)] = Use.TEMPORARIES
    uses[uses == _BUCKETS] = Use.GRADIENTS
    uses[allocations.size == CUBLAS_WORKSPACE_BYTES] = Use.WORKSPACES  # Hopper's 32 MiB cannot be told from a tensor
    return uses
