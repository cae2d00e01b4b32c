"""Tells from a sampled stack what the loop was doing: its phase, and the line of the program that asked for it."""

import dis
import inspect
import itertools
import re
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import CodeType

from gpudash.analysis.code_owners import PACKAGES, Owner, owner_of
from gpudash.model.snapshot import Frame
from gpudash.model.steps import Activity

Stack = Sequence[tuple[CodeType, int]]
"""Each call's code and the offset of its present instruction, outermost first."""

NO_WORKERS, WORKERS, STARTING_WORKERS = "no workers", "workers", "starting workers"
SYNCHRONIZING, EVALUATION = "synchronizing", "evaluation"

# The rules are matched against "path function". One of these takes in all that it calls, and the first listed wins.
_ENCLOSING = {
    "compile": r"/torch/_dynamo/convert_frame\.py |/torch/_inductor/(compile_fx|async_compile)\.py ",
    "checkpoint": r"/torch/serialization\.py \w*save$|/torch/distributed/checkpoint/|/safetensors/\w+\.py save"
    r"| _?save_(checkpoint|pretrained|state)$",
    "communication": r"/torch/distributed/(distributed_c10d|c10d_logger|_functional_collectives)\.py (?!_?(get|is)_)"
    r"|/accelerate/utils/operations\.py (gather|broadcast|reduce)",
    "copy": r"-packages/.* (send_to_device|move_data_to_device|_prepare_inputs)$",
    "data": r"/torch/utils/data/|/accelerate/data_loader\.py |/utilities/combined_loader\.py "
    r"| _?(get|load|next|fetch|read|make|sample)_batch(_samples)?$",
    "backward": r"/torch/autograd/(__init__|graph)\.py (\w*backward|grad)$|/torch/_tensor\.py backward$",
}
# Of these the innermost wins, since a closure runs a whole pass inside an optimizer's step.
_NESTED = {
    "forward": r"/torch/nn/modules/module\.py _(wrapped_)?call_impl$| forward$|/torch/nn/functional\.py "
    r"| (compute_loss|closure)$|^(?!.*/transformers/).* training_step$",
    "optimizer": r"/torch/optim/\w+\.py |/grad_scaler\.py (step|unscale_|update)$|/clip_grad\.py | zero_grad$",
}
_DETAILS = {
    STARTING_WORKERS: r"/multiprocessing/process\.py start$|/dataloader\.py (_shutdown_workers|_reset)$",
    WORKERS: r"/dataloader\.py _(try_)?get_data$",
    NO_WORKERS: r"/torch/utils/data/_utils/fetch\.py ",
    EVALUATION: r"(?i) (\w*_)?(eval|evaluate|evaluation|val|validate|validation|test)(_(step|loop|epoch|model))?$"
    r"|/loops/evaluation_loop\.py ",
}
_RULES = {name: re.compile(pattern) for name, pattern in (_ENCLOSING | _NESTED | _DETAILS).items()}
# Torch's native calls have no frame, so they are known by the names on the line that makes them.
_COPIES = frozenset({"to", "cuda", "pin_memory"})
_WAITS = frozenset({"item", "tolist", "cpu", "numpy", "float", "synchronize", "_cuda_synchronize"})
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_FOR_ITER = dis.opmap["FOR_ITER"]
_OURS = re.compile(rf"{re.escape(Path(__file__).parents[2].as_posix())}/(?!demo/workload)")
_MOST_FUNCTIONS = 5000


class _Function:
    """What is known of one code object. It is worked out once, since the same few are in every sample.

    It does not keep the code, which could keep a compiled graph and its tensors alive.
    """

    def __init__(self, code: CodeType) -> None:
        self.code = weakref.ref(code)
        self.name, self.file, self.path = code.co_name, code.co_filename, code.co_filename.replace("\\", "/")
        self.owner = Owner.LAUNCHER if _OURS.match(self.path) else owner_of(Frame(self.name, self.path, 1))
        self.matches = frozenset(name for name, rule in _RULES.items() if rule.search(f"{self.path} {self.name}"))
        is_generator = code.co_flags & inspect.CO_GENERATOR and self.name != "<genexpr>"
        self.yields_items = bool(is_generator) or self.name == "__next__"
        self._lines: dict[int, int] = {}
        self._words: dict[int, set[object]] | None = None

    def line_at(self, code: CodeType, offset: int) -> int:
        if offset not in self._lines:
            lines = (line for start, end, line in code.co_lines() if start <= offset < end and line)
            self._lines[offset] = next(lines, code.co_firstlineno)
        return self._lines[offset]

    def words_at(self, code: CodeType, offset: int) -> set[object]:
        """Gives the names that end a dotted name on that line, and its strings. In `torch.cuda.x` that is only `x`."""
        if self._words is None:
            self._words = defaultdict(set)
            has_any = not (_COPIES | _WAITS).isdisjoint(code.co_names)
            for each, following in itertools.pairwise(dis.get_instructions(code) if has_any else ()):
                is_dtype = each.argval == "float" and each.opname in _ATTRIBUTES
                if isinstance(each.argval, str) and following.opname not in _ATTRIBUTES and not is_dtype:
                    is_string = each.opname == "LOAD_CONST"
                    if each.opcode in dis.hasname or (is_string and each.argval == "cpu"):
                        self._words[self.line_at(code, each.offset)].add(each.argval)
        return self._words[self.line_at(code, offset)]

    @property
    def module(self) -> str:
        return PACKAGES.split(self.path)[-1].removesuffix(".py").replace("/", ".")


class ActivityReader:
    """Turns stacks into activities. `cell_names` gives the names of a notebook's cells, by file."""

    def __init__(self, cell_names: Callable[[], Mapping[str, str]]) -> None:
        self._cell_names = cell_names
        self._functions: dict[int, _Function] = {}
        self._file_names: dict[str, str] = {}

    def _function(self, code: CodeType) -> _Function:
        function = self._functions.get(id(code))
        if function is None or function.code() is not code:
            if len(self._functions) > _MOST_FUNCTIONS:
                self._functions.clear()
                self._file_names.clear()
            function = self._functions[id(code)] = _Function(code)
        return function

    def _file_name(self, function: _Function) -> str:
        if function.file not in self._file_names:
            self._file_names[function.file] = self._cell_names().get(function.file) or function.path.rpartition("/")[2]
        return self._file_names[function.file]

    def read(self, stack: Stack, loop: Collection[int], regions: tuple[str, ...]) -> Activity:
        """`loop` has the ids of the code that runs the loop, whose names say nothing of any one phase."""
        calls = [self._function(code) for code, _ in stack]
        is_inside = (
            id(code) not in loop or "optimizer" in each.matches for (code, _), each in zip(stack, calls, strict=True)
        )
        first = next(itertools.compress(itertools.count(), is_inside), len(calls))
        depths = {name: depth for depth in reversed(range(first, len(calls))) for name in calls[depth].matches}
        words = calls[-1].words_at(*stack[-1])
        phase, entry = _phase(calls, stack, first, depths)
        wanted = (STARTING_WORKERS, WORKERS, NO_WORKERS) if phase == "data" else ()
        detail = next((each for each in (EVALUATION, *wanted) if each in depths), "")
        if phase in ("forward", "other") and not words.isdisjoint(_WAITS):
            detail = detail or SYNCHRONIZING
        elif phase == "other" and not words.isdisjoint(_COPIES):
            phase = "copy"
        # A dataset's code is the program's too, but the line that waits for it is the one to know.
        callers = calls[: max(1, entry)] if phase == "data" else calls
        depth = min(reversed(range(len(callers))), key=lambda each: callers[each].owner)
        line = calls[depth].line_at(*stack[depth])
        label, function = f"{self._file_name(calls[depth])}:{line}", _library_function(calls[depth + 1 : entry + 1])
        return Activity(phase, detail, calls[depth].path, line, label, function, regions)


def _phase(calls: Sequence[_Function], stack: Stack, first: int, depths: Mapping[str, int]) -> tuple[str, int]:
    """Gives the phase, and the depth of the call with which it begins."""
    if phase := next((name for name in _ENCLOSING if name in depths), None):
        return phase, depths[phase]
    for depth in reversed(range(first, len(calls))):
        if phase := next((name for name in _NESTED if name in calls[depth].matches), None):
            return phase, depth
    if 0 < first < len(calls) and calls[first].yields_items:
        return ("other" if "/tqdm/" in calls[-1].path else "data"), first
    code, offset = stack[-1]
    is_iterating = (
        first == len(calls) and code.co_code[offset] == _FOR_ITER
    )  # an iterator that is not written in Python
    return "data" if is_iterating else "other", len(calls)


def _library_function(calls: Sequence[_Function]) -> str | None:
    """Gives the innermost function of the library that a line has called."""
    found, package = None, None
    for each in calls:
        if each.owner == Owner.LIBRARY and "/tqdm/" not in each.path:
            package = package or each.module.partition(".")[0]
            found = each if each.module.partition(".")[0] == package else found
    return f"{found.module}.{found.name}" if found else None
