"""Names what a file holds from its first bytes, so that every command refuses it in the same words."""

import re

_PICKLE = re.compile(rb"\x80[\x02-\x05]|\([dl]|[}\]]q|c[\w.]+\n[\w.]+\n")
_USE_DUMP = "Allocator snapshots come from torch.cuda.memory._dump_snapshot"
_FOREIGN = {
    rb"PK\x03\x04.{26,300}?/data\.pkl": f"a checkpoint that torch.save wrote. {_USE_DUMP}",
    rb"\x80[\x02-\x05](?:\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46": f"a checkpoint in the old torch.save format. {_USE_DUMP}",
    rb"PK\x03\x04": "a zip archive. Unpack it first",
    rb".{257}ustar": "a tar archive. Unpack it first",
    rb"\[\[-?\d+, ?-?\d+[,\]]": f"the output of export_memory_timeline, which has no allocations. {_USE_DUMP}",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the file with `git lfs pull`",
    rb"SQLite format 3\0": "an SQLite database, such as Nsight Systems exports",
    rb"<": "HTML or XML",
    rb"BZh": "packed with bzip2. Unpack it first",
    rb"\xfd7zXZ": "packed with xz. Unpack it first",
    rb"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it first",
    rb"\x1f\x8b": "gzipped twice. Unpack it once",
}


def is_pickle(head: bytes) -> bool:
    return bool(_PICKLE.match(head))


def foreign(head: bytes) -> str | None:
    """Says what a file is, if that is something that gpudash does not read. `head` has been gunzipped once."""
    return next((name for pattern, name in _FOREIGN.items() if re.match(pattern, head, re.DOTALL)), None)
