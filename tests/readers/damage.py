"""Ways to damage bytes, text, JSON and protobuf messages. `random` is a `random.Random`."""

import copy
import re

from google.protobuf.descriptor import FieldDescriptor

INTEGERS = [
    0,
    1,
    2,
    3,
    5,
    -1,
    -2,
    -7,
    64,
    65,
    1000,
    2**24,
    2**30,
    2**31 - 1,
    -(2**31),
    2**40,
    2**62,
    2**63 - 1,
    -(2**63),
]
FLOATS = [0.0, 0.5, -1.0, 1e-30, 1e30, float("inf"), float("-inf"), float("nan")]
WORDS = ["", " ", "x", "?0", "@0", "模型", "a\0b", "a\nb", "\x1b[2J", "[/b]", "-", "~no such user/x", "x" * 5000]
_TOKENS = [
    *WORDS,
    *"{}[]<>:;,~\"'#=/\\",
    "//",
    "\udcff",
    "²",
    "1e999",
    "nan",
    "null",
    "9" * 5000,
    "[" * 3000,
    '{"a":' * 3000,
]


def bytes_(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 8])):
        at, length = random.randrange(len(data) + 1), random.choice([1, 1, 4, 40])
        match random.randrange(5):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + length]
            case 2:
                data[at:at] = data[at : at + length]
            case 3:
                data[at : at + length] = bytes([random.choice([0, 0x7F, 0x80, 0xFF])]) * length
            case 4:
                data[at : at + length] = random.randbytes(length)
    return bytes(data)


def text(original, random):
    tokens = re.findall(r"\w+|\W", original) or [""]
    for _ in range(random.choice([1, 1, 2, 4])):
        at = random.randrange(len(tokens))
        new = str(random.choice(random.choice([_TOKENS, INTEGERS, tokens])))
        tokens[at] = random.choice([new, new, tokens[at] + new, ""])
    return "".join(tokens)


def _places(tree):
    for key in list(tree if isinstance(tree, dict) else range(len(tree))):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from _places(tree[key])


def json_(tree, random):
    """Most changes keep a value's kind, so that they get past the first checks."""
    tree = copy.deepcopy(tree)
    for _ in range(random.choice([1, 1, 1, 3])):
        if not (places := list(_places(tree))):
            break
        parent, key = random.choice(places)
        old, others = parent[key], [held[name] for held, name in places]
        alike = [item for item in others if type(item) is type(old)]
        fresh = {int: [*INTEGERS, 10**400], float: FLOATS, str: WORDS, bool: [True, False]}.get(type(old), [[], {}])
        match random.randrange(8):
            case 0:
                del parent[key]
            case 1:
                parent[key] = copy.deepcopy(random.choice(random.choice([others, [None, True, [[]], *FLOATS]])))
            case 2 if isinstance(parent, list):
                parent[key:key] = [copy.deepcopy(old)] * random.choice([1, 70])
            case _:
                parent[key] = copy.deepcopy(random.choice(random.choice([alike, fresh])))
    return tree


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from _fields(item)


def message(original, random):
    damaged = copy.deepcopy(original)
    for _ in range(random.choice([1, 1, 1, 3])):
        if not (places := list(_fields(damaged))):
            break
        owner, field = random.choice(places)
        old = getattr(owner, field.name)
        is_repeated = hasattr(old, "extend")
        if random.random() < 0.1 or (field.type == FieldDescriptor.TYPE_MESSAGE and not is_repeated):
            owner.ClearField(field.name)
            continue
        at = random.randrange(len(old)) if is_repeated else None
        if is_repeated and (field.type == FieldDescriptor.TYPE_MESSAGE or random.random() < 0.3):
            old.extend([old[at]] * random.choice([1, 70])) if random.random() < 0.5 else old.pop(at)
            continue
        item = old[at] if is_repeated else old
        if isinstance(item, bytes):
            size = random.choice([4, 8])
            number = (random.choice(INTEGERS) % 256**size).to_bytes(size, "little")
            start = random.randrange(len(item) // size + 1) * size
            new = random.choice([item[:start] + number + item[start + size :], bytes_(item, random)])
        elif isinstance(item, str):
            held = (getattr(other, f.name) for other, f in places if f.type == FieldDescriptor.TYPE_STRING)
            new = random.choice(random.choice([WORDS, *[[x for x in held if isinstance(x, str)] or WORDS] * 3]))
        else:
            new = random.choice(FLOATS if isinstance(item, float) else [*INTEGERS, *range(4, 24)])
        try:
            old.__setitem__(at, new) if is_repeated else setattr(owner, field.name, new)
        except (TypeError, ValueError):  # the field cannot hold it
            owner.ClearField(field.name)
    return damaged
