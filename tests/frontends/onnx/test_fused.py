"""ONNX Runtime's fused transformer ops, against its own kernels."""

import numpy as np
import pytest

import ge
from tests.frontends.onnx.test_nn import check, interpreted, normal
from tests.ops.oracle import one_node, run_model

X, Q, KV = normal(2, 3, 32), normal(2, 3, 64), [normal(2, 3, 32), normal(2, 3, 32)]
PAST, ANGLES = [normal(2, 2, 4, 16), normal(2, 2, 4, 16)], [np.cos(normal(9, 8)), np.sin(normal(9, 8))]
EMPTY, ONE = [x[:, :, :0] for x in PAST], [x[:, :1] for x in (Q, *KV)]
GROUPS, POSITIONS = {"num_heads": 4, "kv_num_heads": 2}, np.int64([[0, 1, 2], [8, 3, 5]])
i32 = np.int32

CASES = [
    ("SkipSimplifiedLayerNormalization", [X, KV[0], normal(32), normal(32)], {"epsilon": 0.1}, 1),
    ("SkipLayerNormalization", [X, KV[0][:1], normal(32), normal(32), normal(32)], {"epsilon": 0.1}, 1),
    ("RotaryEmbedding", [X, POSITIONS, *ANGLES], {}, 1),
    ("RotaryEmbedding", [Q, np.int64([4]), *ANGLES], {"interleaved": 1, "num_heads": 2, "rotary_embedding_dim": 16}, 1),
    ("MultiHeadAttention", [X, *KV, normal(96), i32([[1, 1, 0], [0, 1, 1]]), normal(1, 2, 3, 3)], {"num_heads": 2}, 1),
    ("MultiHeadAttention", [X, *KV, None, None, None, *PAST], {"num_heads": 2, "unidirectional": 1, "scale": 0.4}, 3),
    ("GroupQueryAttention", [Q, *KV, *EMPTY, i32([2, 2]), i32(3), *ANGLES], {**GROUPS, "do_rotary": 1}, 3),
    ("GroupQueryAttention", [*ONE, *PAST, i32([4, 4]), i32(5)], {**GROUPS, "local_window_size": 2, "softcap": 2.0}, 3),
    (
        "GroupQueryAttention",
        [np.concatenate(ONE, -1), None, None, *PAST, i32([3, 1]), i32(4), *ANGLES],
        {**GROUPS, "do_rotary": 1, "rotary_interleaved": 1},
        3,
    ),
]


@pytest.mark.parametrize(("op_type", "inputs", "attrs", "count"), CASES, ids=[case[0] for case in CASES])
def test_op(op_type, inputs, attrs, count):
    def valid(results):  # a cache's contents beyond a sample's length are not defined
        if op_type == "GroupQueryAttention":
            for cache in results[1:]:
                cache *= np.arange(cache.shape[2])[:, None] <= inputs[5][:, None, None, None]
        return results

    routes = {"route": lambda *call: valid(interpreted(*call)), "oracle": lambda *call: valid(run_model(*call))}
    check(op_type, inputs, attrs, domain="com.microsoft", count=count, **routes)


def test_simplified_layer_normalization():
    check("SimplifiedLayerNormalization", [X, normal(32)], {"epsilon": 0.1}, opset=14, symbolic=[0, 1])


def test_what_is_not_known_is_refused_by_name():
    inputs, attrs = [*ONE, *PAST, i32([4, 4]), i32(5)], {**GROUPS, "smooth_softmax": 1}
    with pytest.raises(ge.GEError, match="smooth_softmax"):
        interpreted(*one_node("GroupQueryAttention", inputs, attrs, domain="com.microsoft"))


@pytest.mark.parametrize("causal", [0, 1])
def test_packed_attention_reaches_the_fused_kernel(causal, caplog):
    inputs = [normal(2, 12, 16), normal(16, 48), normal(48), i32([12, 9])]
    model, _ = one_node("Attention", inputs, {"num_heads": 2, "unidirectional": causal}, domain="com.microsoft")
    with caplog.at_level("DEBUG", "ge"):
        ge.compile(model)
    assert "= attend(" in caplog.text
