import copy
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
from onnx import TensorProto, helper

import ge
from tests.model.saved import WEIGHT, check_recurrent, recurrent_graph, save_linear

WORKER = """
import pickle, sys
model, x = pickle.load(sys.stdin.buffer)
pickle.dump(model.run([x]), sys.stdout.buffer)
assert not {"numba", "onnx"} & sys.modules.keys()
"""
X = np.arange(40, dtype=np.float32).reshape(2, 20)


def test_a_model_pickles_and_copies_as_its_file(tmp_path):
    model = ge.compile(recurrent_graph())
    model.save(tmp_path / "model.om")
    assert (tmp_path / "model.om").read_bytes() in pickle.dumps(model)
    twin = copy.deepcopy(model)
    assert twin is not model and twin.inputs == model.inputs
    for other in twin, pickle.loads(pickle.dumps(twin, 2)):
        check_recurrent(other)


def test_external_weights_travel_with_it(tmp_path):
    pickled = pickle.dumps(ge.load(save_linear(tmp_path / "a.om", WEIGHT, external_weight=True)))
    shutil.rmtree(tmp_path / "weight")
    model = pickle.loads(pickled)
    np.testing.assert_array_equal(model.run([X])[0], X @ WEIGHT)
    model.save(tmp_path / "b.om")
    assert list((tmp_path / "weight").iterdir())


def test_a_worker_needs_no_compiler_and_no_plugin(tmp_path):
    def Reversed(x, y):
        for k in range(len(x)):
            y[k] = x[len(x) - 1 - k]

    def Doubled(x):
        return x + x

    reverse, double = ge.custom_kernel(Reversed, outputs=lambda x: x), ge.custom_op(Doubled)
    model = ge.jit(lambda x: double(reverse(x))).compile(X[0])
    environment = {**os.environ, "GE_CACHE_DIR": str(tmp_path)}
    answer = subprocess.check_output([sys.executable, "-c", WORKER], input=pickle.dumps((model, X[1])), env=environment)
    np.testing.assert_array_equal(pickle.loads(answer)[0], 2 * X[1, ::-1])


def test_a_model_that_compiles_as_it_runs():
    declare = helper.make_tensor_value_info
    inputs = [declare("x", TensorProto.FLOAT, [6]), declare("shape", TensorProto.INT64, [2])]
    nodes = [helper.make_node("Reshape", ["x", "shape"], ["y"])]
    model = ge.compile(helper.make_model(helper.make_graph(nodes, "g", inputs, [declare("y", 1, ["a", "b"])])))
    x = np.arange(6, dtype=np.float32)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).run([x, [2, 3]])[0], x.reshape(2, 3))
