"""A small model with all that a file must keep, and ways to look into a file that share no code with its reader."""

import json
import struct
import zlib

import numpy as np

import ge
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es

WEIGHT = (np.arange(20 * 20).reshape(20, 20) * 7 % 23 - 11).astype(np.float32) / 32


def recurrent_graph():
    """A packed weight, a symbolic size, a loop, a guard, and an output whose size depends on data."""
    builder = GraphBuilder("recurrent")
    x = builder.create_input(name="x", shape=["batch", 20])
    shift = builder.create_input(name="shift", shape=["rows", 1])
    with builder:
        _, state = es.While(
            [np.int32(0), x],
            cond=lambda step, state: step < 3,
            body=lambda step, state: [step + 1, es.Tanh(es.MatMul(state, WEIGHT, transpose_x2=True))],
        )
        state = state + shift
        return builder.build({"state": es.Reshape(state, [-1, 10]), "large": state[state > 0.5]})


def recurrent(x, shift):
    state = x
    for _ in range(3):
        state = np.tanh(state @ WEIGHT.T)
    state = state + shift
    return [state.reshape(-1, 10), state[state > 0.5]]


def check_recurrent(model, batch=3, rows=3):
    random = np.random.default_rng(batch)
    inputs = [random.standard_normal(shape, np.float32) for shape in [(batch, 20), (rows, 1)]]
    for actual, expected in zip(model.run(inputs), recurrent(*inputs), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)  # NumPy 1 has no strict=


def linear_graph(weight, name="linear", shape=None):
    builder = GraphBuilder(name)
    x = builder.create_input(name="x", dtype=weight.dtype, shape=shape or ["batch", len(weight)])
    return builder.build({"y": x @ weight})


def save_linear(path, weight, shape=None, **options):
    ge.compile(linear_graph(weight, shape=shape), **options).save(path)
    return path


def sections(path):
    """The data, the manifest and the cache, as docs/om.md lays them out."""
    contents = path.read_bytes()
    data, manifest, _ = struct.unpack_from("<3Q", contents, 12)
    rest = contents[64 + data :]
    return contents[64 : 64 + data], json.loads(rest[:manifest]), json.loads(rest[manifest:])


def rewrite(path, edit=lambda manifest, cache: None, version=1):
    """Change a file, and make its checksums right again."""
    data, manifest, cache = sections(path)
    edit(manifest, cache)
    parts = [data, json.dumps(manifest).encode(), json.dumps(cache).encode()]
    header = struct.pack("<8sI3Q3I12x", b"\x89GEOM\r\n\x1a", version, *map(len, parts), *map(zlib.crc32, parts))
    path.write_bytes(b"".join([header, struct.pack("<I", zlib.crc32(header)), *parts]))
