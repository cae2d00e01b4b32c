"""Seeded damage to JSON-like values and to bytes."""

import copy

ODD_VALUES = [
    *(None, True, -1, 0, 1, 2**45, 2**70, 1.5, -1e300, 1e300),
    *("", "0", "cuda:1", "\ud800\0<b>", "x" * 300, "alloc", "segment_unmap", "oom", "free_completed", "cell", "kernel"),
    *([], [0], [{}], [None, "x"], {}, {"": []}),
]


def _places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from _places(item)


def mutated(value, random):
    """A copy in which up to three values are dropped, made odd, or replaced by another of its own."""
    value = copy.deepcopy(value)
    for _ in range(random.randint(1, 3)):
        if places := list(_places(value)):
            (parent, key), (donor, donor_key) = random.choices(places, k=2)
            if (luck := random.random()) < 0.2:
                del parent[key]
            else:
                parent[key] = copy.deepcopy(donor[donor_key] if luck < 0.35 else random.choice(ODD_VALUES))
    return value


def confused(value, random):
    """A copy that keeps its types, so that it passes a reader's first checks, but no longer makes sense."""
    value = copy.deepcopy(value)
    for _ in range(random.randint(1, 4)):
        places = list(_places(value))
        parent, key = random.choice(places)
        if isinstance(parent, list):
            moved = parent.pop(key)
            for _ in range(random.randint(0, 2)):
                parent.insert(random.randint(0, len(parent)), copy.deepcopy(moved))
        elif type(parent[key]) is int and random.random() < 0.3:
            parent[key] = max(0, parent[key] + random.choice([-1, 1]) * random.choice([1, 512, 1 << 20, parent[key]]))
        else:
            parent[key] = copy.deepcopy(random.choice([other[key] for other, name in places if name == key]))
    return value


def corrupted(content, random):
    """With a stretch overwritten, cut out or repeated, or the end cut off."""
    start = random.randrange(len(content))
    end = start + random.choice([1, 1, 4, 64])
    middle = random.choice([random.randbytes(end - start), b"", content[start:end] * 50, None])
    return content[:start] if middle is None else content[:start] + middle + content[end:]
