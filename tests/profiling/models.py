"""Small models, each with a feature that a profile must show."""

import numpy as np
import onnx

import ge
from ge.profiling.record import record
from tests.frontends.onnx.models import parse

HOSTILE = "</script><b>bold</b><!-- <img src=x onerror=alert(1)> $script [red]\x1b[2J é"

BRANCHES = """net (float[n, 64] x, float[64, 64] a, float[64, 64] b, float[64, 64] c) => (float[n, 64] y) {
    stem = MatMul(x, a)
    left = MatMul(stem, b)
    right = MatMul(stem, c)
    p = Softmax(left)
    q = Softmax(right)
    both = Add(p, q)
    y = MatMul(both, a)
}"""
LOOP = """net (float[8, 8] x, int64 count) => (float[8, 8] y) {
    y = Loop(count, , x) <body = step (int64 i, bool go, float[8, 8] v) => (bool more, float[8, 8] w) {
        more = Identity(go)
        product = MatMul(v, x)
        w = Tanh(product)
    }>
}"""


def branches():
    model = parse(BRANCHES)
    model.graph.node[1].name = HOSTILE
    return model


def saved(model, path):
    onnx.save(model, path)
    return str(path)


def profile_of(model, *inputs, **options):
    about = {"name": HOSTILE, "has_random_inputs": False}
    return about | record(ge.compile(model, **options), [np.asarray(x) for x in inputs], runs=2)


def branches_profile():
    return profile_of(branches(), np.ones((512, 64), np.float32), *[np.eye(64, dtype=np.float32)] * 3)


def loop_profile():
    return profile_of(parse(LOOP), np.eye(8, dtype=np.float32), 7)


def empty_profile():
    return profile_of(parse("net (float[0] x) => (float[0] y) { y = Identity(x) }"), np.zeros(0, np.float32))
