"""Accounts for the blocks that only C++ holds, as far as their sizes tell what they are."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from gpudash.holdings.release_lines import with_imports
from gpudash.model.memory_usage import Holder

BUCKETS, AUTOCAST_CACHE = "DDP's gradient buckets", "probable autocast cache"


class NativeSizes(NamedTuple):
    """The sizes in bytes of what torch is known to keep in C++."""

    workspaces: Collection[int]
    weight_casts: Counter[int]
    """How many weights autocast may have copied, by the size of the copy."""
    buckets: int


def probable_holders(
    blocks: Mapping[int, tuple[int, int]], sizes: NativeSizes, imported: Collection[str]
) -> list[Holder]:
    """`blocks` has the size and the requested size of each block that no name holds."""
    found, workspaces, casts, rest, unmet = [], list[int](), 0, 0, sizes.weight_casts.copy()
    for size, requested in blocks.values():
        if unmet[requested] > 0:
            unmet[requested] -= 1
            casts += size
        elif requested in sizes.workspaces:
            workspaces.append(size)
        else:
            rest += size
    if workspaces:
        note = f"{len(workspaces)} in all. cuBLAS keeps one for each thread and stream that has multiplied."
        release = with_imports("gpudash.release_cublas_workspaces()", ["gpudash"], imported)
        name = "probable cuBLAS workspace"
        found.append(Holder(name=name, size_bytes=sum(workspaces), kind="workspace", release=release, note=note))
    if casts:
        note = "Autocast keeps a half-precision copy of each weight until its block ends. cache_enabled=False stops it."
        release = with_imports("torch.clear_autocast_cache()", ["torch"], imported)
        found.append(Holder(name=AUTOCAST_CACHE, size_bytes=casts, kind="library", release=release, note=note))
    if buckets := min(rest, sizes.buckets):
        note = "DDP keeps room for a second copy of the gradients, unless gradient_as_bucket_view=True."
        uses = {"gradients": buckets}
        found.append(Holder(name=BUCKETS, size_bytes=buckets, kind="library", bytes_by_use=uses, note=note))
    return found
