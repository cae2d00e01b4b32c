"""Writes the code that frees each holder. A line runs by itself, and also after those of the larger holders."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gpudash.analysis.oom.failure import HANDLED
from gpudash.holdings.names import Name, Removal

_CALLS = {"output": "gpudash.release_outputs()", "traceback": "gpudash.release_tracebacks()", "cycle": "gc.collect()"}
_STEP = re.compile(r"[.\[]")
_MOST_PARTS_OF_A_VARIABLE = 3

ByPlace = dict[str, list[Removal]]
"""The key is a running function, as in " in train()", or "" for the top level."""


class Keepers(NamedTuple):
    """All the names that keep one holder's memory alive."""

    holder: Name
    names: list[Name]
    needs_collection: bool
    """Whether a reference cycle also does."""

    @property
    def can_be_removed(self) -> bool:
        return all(each.removal or (each.kind in _CALLS and not each.text.startswith(HANDLED)) for each in self.names)


def with_imports(code: str, modules: Collection[str], imported: Collection[str]) -> str:
    """`imported` has the modules that the user's code knows under their own names."""
    needed = sorted({each for each in modules if each.partition(".")[0] not in imported})
    return f"import {', '.join(needed)}; {code}" if needed else code


def _prefixes(target: str) -> list[str]:
    return [target[: step.start()] for step in _STEP.finditer(target)]


def _fewest(removals: list[Removal], earlier: dict[str, Removal]) -> list[Removal]:
    """Removes each reference once, however many aliases lead there, and nothing inside what goes anyway.

    `earlier` has what earlier lines remove, by target, and gains these. No path may go through one of those.
    """
    parts = Counter(root for root, _ in {(each.root, each.target) for each in removals if each.way == "del"})
    widened = {}
    for each in removals:
        # An object with many parts taken out is of no more use.
        wider = Removal(each.root, each.root) if parts[each.root] > _MOST_PARTS_OF_A_VARIABLE else each
        wider = next((earlier[prefix] for prefix in _prefixes(wider.target) if prefix in earlier), wider)
        widened[wider.target] = wider
    outer = [each for each in widened.values() if widened.keys().isdisjoint(_prefixes(each.target))]
    earlier.update((each.target, each) for each in outer)
    chosen = {each.key: each for each in outer}.values()
    return sorted(chosen, key=lambda each: -len(_prefixes(each.target)))  # an alias can go through a shallower path


def _statement(removal: Removal, *, is_shared: bool, may_delete: bool) -> str | None:
    """Gives `None` where a plain `del` will do. That cannot be run twice, so only one line may use it."""
    if removal.way in ("clear", "cache_clear"):
        return f"{removal.target}.{removal.way}()"
    if removal.way == "del last item":
        return f"del {removal.target[:-1]}:]" if is_shared else None
    return None if removal.way == "del" and may_delete else f"{removal.target} = None"


def _plans(all_keepers: Sequence[Keepers]) -> list[ByPlace]:
    earlier: dict[str, dict[str, Removal]] = defaultdict(dict)
    plans = []
    for keepers in all_keepers:
        by_place: ByPlace = defaultdict(list)
        for name in keepers.names if keepers.can_be_removed else ():
            by_place[name.place] += [name.removal] if name.removal else []
        plans.append({place: _fewest(each, earlier[place]) for place, each in by_place.items()})
    return plans


def _rank_for_del(holder: Name, removal: Removal) -> tuple[bool, bool]:
    """A `del` reads best in the line of what it deletes, and worst in that of a mere part of it."""
    return removal.target != holder.text, removal.target in _prefixes(holder.text)


def write(all_keepers: Sequence[Keepers], imported: Collection[str]) -> list[str | None]:
    """Gives each holder's code: a line for each running function, and one for the top level."""
    plans = _plans(all_keepers)
    users: dict[object, list[ByPlace]] = defaultdict(list)
    removals = [
        (_rank_for_del(keepers.holder, each), (place, each.key), plan)
        for keepers, plan in zip(all_keepers, plans, strict=True)
        for place in plan
        for each in plan[place]
    ]
    for _, key, plan in sorted(removals, key=lambda each: each[0]):
        users[key].append(plan)

    def statements(plan: ByPlace, place: str) -> list[str]:
        sharing = {each: users[place, each.key] for each in plan.get(place, ())}
        found = {
            each: _statement(each, is_shared=len(all_) > 1, may_delete=all_[0] is plan)
            for each, all_ in sharing.items()
        }
        deleted = ", ".join(each.target for each, statement in found.items() if statement is None)
        return list(filter(None, [*found.values(), deleted and f"del {deleted}"]))

    def code(keepers: Keepers, plan: ByPlace) -> str:
        calls = list(dict.fromkeys(_CALLS[name.kind] for name in keepers.names if name.kind in _CALLS))
        if keepers.needs_collection and not calls:  # each of those calls collects too
            calls = [_CALLS["cycle"]]
        owners = [
            each.removal.root.rpartition(".")[0] for each in keepers.names if each.kind == "library" and each.removal
        ]
        top = with_imports(
            "; ".join([*statements(plan, ""), *calls]), [*owners, *(each.partition(".")[0] for each in calls)], imported
        )
        inner = [f"{'; '.join(statements(plan, place))}  #{place}" for place in plan if place]
        return "\n".join(filter(None, [*inner, top]))

    return [
        code(keepers, plan) if keepers.can_be_removed else None
        for keepers, plan in zip(all_keepers, plans, strict=True)
    ]
