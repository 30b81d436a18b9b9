"""A damaged cache. Nothing is refused: the result must be right, and the next compilation must find its model again."""

import os
import shutil
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import onnx

import ge
from ge.frontends.cases import Cases
from ge.support.log import log
from tests.frontends.onnx.models import parse
from tests.readers import damage

_X = np.arange(8, dtype=np.float32).reshape(2, 4)
# The last is large enough for its entry to be mapped, and keeps its weight in a file of its own.
_WEIGHTS = [np.random.default_rng(k).integers(9, size=(4, k)).astype(np.float32) + 2**-10 for k in (3, 300_000)]


def _cache_in(folder):
    return mock.patch.dict(os.environ, GE_CACHE_DIR=os.path.abspath(folder), XDG_STATE_HOME=os.path.abspath("state"))


def _use_models():
    for number, weight in enumerate(_WEIGHTS):
        try:
            (y,) = ge.compile(f"cached{number}.onnx").run([_X])
        except ge.GEError as error:
            raise AssertionError(f"it was refused: {error.cause}") from None
        assert np.array_equal(y, _X @ weight), "the result is wrong"


@cache
def _sound():
    for number, weight in enumerate(_WEIGHTS):
        model = parse("g (float[2, 4] x) => (float[2, m] y) { y = MatMul(x, w) }")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
        onnx.save(model, f"cached{number}.onnx", save_as_external_data=True, location="cached.data")
    with _cache_in("sound"):
        _use_models()
    return "sound"


def _damage_file(path, others, random):
    contents = path.read_bytes()
    match random.randrange(10):
        case 0:
            path.unlink()
        case 1:
            path.write_bytes(random.choice(others).read_bytes())
        case 2:
            os.truncate(path, random.choice([0, len(contents) + 4096, 1 << 31, 1 << 40]))
        case 3:  # as a backup or a tool that merges equal files can leave it
            path.unlink()
            path.symlink_to("gone")
        case 4:
            path.write_bytes(contents.replace(b"\n", b"\r\n"))
        case 5 | 6:
            path.write_bytes(contents[:-3000] + damage.bytes_(contents[-3000:], random))
        case 7:
            path.write_bytes(damage.bytes_(contents[:100], random) + contents[100:])
        case _:
            path.write_bytes(damage.bytes_(contents, random))


def model_cache(random):
    shutil.rmtree("cache", ignore_errors=True)
    shutil.copytree(_sound(), "cache")
    # Names are hashes of the source, so sizes give the order.
    sound = sorted((path for path in Path("sound").rglob("*") if path.is_file()), key=os.path.getsize)
    has_kernels = random.random() < 0.1  # which are slow to make again
    files = [Path("cache", *path.parts[1:]) for path in sound if has_kernels or "kernels" not in path.parts]
    for path in random.sample(files, random.choice([1, 1, 2, len(files)])):
        _damage_file(path, sound, random)
    with _cache_in("cache"), mock.patch.object(log, "warning"):
        _use_models()
        with mock.patch.object(Cases, "make", side_effect=AssertionError("a model was not stored again")):
            _use_models()
    assert not list(Path("cache").rglob("*.tmp")), "a half-written file is left"
