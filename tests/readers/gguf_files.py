"""Damaged GGUF files. One that is read must give the weights that it was written with, and run."""

import contextlib
import copy
import io
import struct
from functools import cache
from pathlib import Path

import gguf
import numpy as np

from ge.passes.precision.groups import Grouped
from ge.zoo import Chat
from ge.zoo.gguf_file import GgufFile
from tests.readers import damage
from tests.zoo import checkpoints

_SENTENCEPIECE = {"tokenizer.ggml.model": "llama", "tokenizer.ggml.scores": [-float(k) for k in range(264)]}
_YARN = {"type": "yarn", "factor": 4.0, "original_context_length": 100, "yarn_beta_fast": 32.0}
_SAMPLES = [
    ("Q4_0", "qwen3", {f"qwen3.rope.scaling.{key}": value for key, value in _YARN.items()}),
    ("Q8_0", "llama", _SENTENCEPIECE | {"tokenizer.ggml.add_bos_token": True, "split.count": 1}),
    ("F32", "qwen2", {"tokenizer.ggml.eot_token_id": 257, "general.type": "model"}),
]


@cache
def _sample(number):
    """The keys and the tensors' entries, each as the arrays that spell it; the data; and the file, as ge reads it."""
    kind, family, metadata = _SAMPLES[number]
    with contextlib.redirect_stderr(io.StringIO()):
        path = checkpoints.as_gguf(Path(f"gguf{number}").absolute(), kind, family, **metadata)
    reader = gguf.GGUFReader(path)
    keys = [field for name, field in reader.fields.items() if not name.startswith("GGUF.")]
    lists = [
        [list(map(np.array, field.parts)) for field in fields] for fields in (keys, [x.field for x in reader.tensors])
    ]
    return *lists, path.read_bytes()[reader.data_offset :], _stored(path)


def _stored(path):
    file = GgufFile(path)
    arrays = {name: x.arrays if isinstance(x, Grouped) else [x] for name, x in file.tensors().items()}
    return {name: (entry, b"".join(x.tobytes() for x in arrays[name])) for name, entry in file.entries.items()}


def _damage_entry(entries, random):
    at = random.randrange(len(entries))
    parts = entries[at] = copy.copy(entries[at])
    place = random.randrange(len(parts) if random.random() < 0.5 else min(len(parts), 6))
    match random.randrange(8):
        case 0:
            del entries[at]
        case 1:
            entries.append(parts)
        case 2:  # another's value, of any type
            parts[2:] = random.choice(entries)[2:]
        case _ if parts[place].dtype == np.uint8:  # text, after its length
            other = random.choice(random.choice([parts, random.choice(entries)])).tobytes()
            text = random.choice([random.choice(damage.WORDS).encode(), other, damage.bytes_(parts[place], random)])
            parts[place - 1 : place + 1] = np.uint64([len(text)]), np.frombuffer(text, np.uint8)
        case _:
            number = parts[place] = parts[place].copy()
            old = number[k := random.randrange(number.size)]
            if number.dtype.kind == "f":
                number[k] = random.choice(damage.FLOATS)
            else:
                near = [int(old) + step for step in (-32, -1, 1, 32)]
                number[k] = np.array(random.choice(random.choice([damage.INTEGERS, range(40), near]))).astype(old.dtype)


def _damaged(keys, tensors, data, random):
    keys, tensors, way = list(keys), list(tensors), random.randrange(8)
    for _ in range(random.choice([1, 1, 2]) if way > 2 else 0):
        _damage_entry(random.choice([keys, keys, tensors]), random)
    header = struct.pack("<4sIQQ", b"GGUF", 3, len(tensors), len(keys))
    header += b"".join(part.tobytes() for parts in keys + tensors for part in parts)
    padding, at = bytes(-len(header) % 32), random.randrange(len(data))
    if way == 0:  # a download that stopped, or was resumed at the wrong place
        data = data[:at] + data[max(at + random.choice([-4096, -1, 1, 4096, len(data)]), 0) :]
    return (damage.bytes_(header, random) if way in (1, 2) else header) + padding + data


def gguf_file(random):
    *sound, weights = _sample(random.randrange(len(_SAMPLES)))
    (path := Path("m.gguf")).write_bytes(_damaged(*sound, random))
    chat = Chat(path)
    for name, (entry, contents) in _stored(path).items():
        old, expected = weights[name]
        # The format has no checksum, so nothing shows a change to another type of the same size.
        assert contents == expected or (entry.kind != old.kind and entry.stop == old.stop), f"{name} is read wrongly"
    tokens = chat._tokenizer.encode("In 1984</s> 日本", add_special_tokens=True)
    "".join(chat._tokenizer.stream(range(264)))
    if random.random() < 0.1 and chat.decoder.context_length <= 2000:
        chat._encode([{"role": "user", "content": "hi"}])
        checkpoints.uncompiled_logits(chat.decoder, chat.decoder._checked(tokens))
