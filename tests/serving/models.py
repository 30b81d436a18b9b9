"""Small models to serve, each with the NumPy function that it must agree with."""

import ml_dtypes
import numpy as np

import ge
from ge.es_api import GraphBuilder

TABLE = np.random.default_rng(0).integers(-8, 8, (50, 16)).astype(np.float32)  # whole, so that sums are exact


def embed(ids, scale):
    """An id out of range fails within a kernel, and so only once the requests have been merged."""
    vectors = (ge.constant(TABLE) if not isinstance(ids, np.ndarray) else TABLE)[ids] * scale[:, None, None]
    return {"total": vectors.sum(axis=(1, 2)), "vectors": vectors}


def embed_inputs(seed, rows=2, length=3):
    random = np.random.default_rng(seed)
    return [random.integers(0, 50, (rows, length)), random.integers(1, 9, rows).astype(np.float32)]


def embedder():
    return ge.jit(embed, dynamic={"ids": {0: "batch", 1: "length"}, "scale": {0: "batch"}}).compile(*embed_inputs(0))


def check_embedded(outputs, inputs):
    for actual, expected in zip(outputs, embed(*inputs).values(), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def built(function, *shapes, dtype=np.float32, **options):
    with GraphBuilder() as builder:
        inputs = [builder.create_input(name=f"x{k}", dtype=dtype, shape=shape) for k, shape in enumerate(shapes)]
        graph = builder.build({"y": function(*inputs)})
    return ge.compile(graph, **options)


def oddities():
    """No batch, scalars, bfloat16, bools, a size that depends on data, and names that need escaping."""
    with GraphBuilder() as builder:
        x = builder.create_input(name='x "é"\\', dtype=ml_dtypes.bfloat16, shape=["n"])
        limit = builder.create_input(name="limit", dtype=ml_dtypes.bfloat16, shape=[])
        return ge.compile(builder.build({"large": x[x > limit], "any": np.any(x > limit)}))
