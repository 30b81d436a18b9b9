"""Small inputs that go past each limit. `python -m tests.readers.beyond` tries them under caps on memory and time."""

import contextlib
import json
import struct
import tempfile
from functools import reduce
from pathlib import Path

import numpy as np
import onnx

import ge
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from ge.frontends.tensorflow.messages import GraphDef
from ge.options import Options
from ge.zoo.checkpoint import Checkpoint, read_safetensors
from ge.zoo.config import read_config
from ge.zoo.gguf_file import GgufFile
from tests.frontends.onnx.models import parse
from tests.frontends.onnx.trees import chain
from tests.model.saved import rewrite
from tests.model.stored import path_of
from tests.readers.caps import cap_memory, cap_time
from tests.zoo import checkpoints

HUGE = 2**40


def nested(wrap, levels, innermost):
    return reduce(lambda inner, _: wrap(inner), range(levels), innermost)


def onnx_graph(signature, body, functions=""):
    return ge.estimate(parse(f"g {signature} {{ {body} }} {functions}", domains=', "local": 1'))


def onnx_calls(levels, calls):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    body = {1: "q = local.F{0}(p)", 2: "a = local.F{0}(p) q = local.F{0}(a)"}[calls]
    functions = [f"{header} F{k} (p) => (q) {{ {body.format(k - 1) if k else 'q = Neg(p)'} }}" for k in range(levels)]
    return onnx_graph("(float[2] x) => (y)", f"y = local.F{levels - 1}(x)", "\n".join(functions))


def onnx_loops(levels):
    body = "r0 = Neg(s0)"
    for k in range(levels):
        body = f"r{k + 1} = Loop<body = b (i{k}, c{k}, s{k}) => (c{k}, r{k}) {{ {body} }}>(n, c, s{k + 1})"
    onnx_graph(f"(float[2] s{levels}, int64 n, bool c) => (r{levels})", body)


def onnx_sparse():
    model = parse("g (float[2] x) => (y) { y = Add(x, w) }")
    values, indices = (onnx.numpy_helper.from_array(np.ones(1, dtype), "w") for dtype in (np.float32, np.int64))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2**30]))
    ge.estimate(model)


def tensorflow_graph(*nodes, functions=()):
    x = {
        "name": "x",
        "op": "Placeholder",
        "attr": attributes(dtype={"type": 1}, shape={"shape": {"dim": [{"size": HUGE}]}}),
    }
    Path("m.pb").write_bytes(GraphDef(node=[x, *nodes], library={"function": functions}).SerializeToString())
    ge.estimate("m.pb")


def attributes(**values):
    return [{"key": key, "value": value} for key, value in values.items()]


def tensorflow_calls(levels, calls):
    def function(k):
        op = f"F{k - 1}" if k else "Neg"
        return {
            "signature": {"name": f"F{k}", "input_arg": [{"name": "n0"}], "output_arg": [{"name": f"n{calls}"}]},
            "node_def": [{"name": f"n{at + 1}", "op": op, "input": [f"n{at}"]} for at in range(calls)],
        }

    tensorflow_graph({"name": "y", "op": f"F{levels - 1}", "input": ["x"]}, functions=map(function, range(levels)))


def tensorflow_repeats():
    tensor = {"dtype": 1, "tensor_shape": {"dim": [{"size": 2**30}]}, "float_val": [1, 2]}
    tensorflow_graph({"name": "w", "op": "Const", "attr": attributes(value={"tensor": tensor})})


def built(function, *shapes):
    builder = GraphBuilder()
    inputs = [builder.create_input(shape=shape) for shape in shapes]
    with builder:
        return builder.build(function(*inputs))


def branches(levels):
    def wrap(inner):
        return lambda x: es.If(x, [x], then_branch=inner, else_branch=lambda x: x)[0]

    return built(nested(wrap, levels, lambda x: x + 1), [])


def stored_with(edit):
    (path := Path("m.om")).write_bytes(path_of("broadcast").read_bytes())
    rewrite(path, lambda manifest, _: edit(manifest["models"][0]["graph"]))
    ge.load(path)


def stored_size(size):
    stored_with(lambda graph: graph["guards"][0].update(margin=size))


def stored_branches(graph):
    def wrap(inner):
        node = {
            "op": "Data",
            "name": "x",
            "inputs": {},
            "attrs": {"a": {"graph": inner}},
            "outputs": [],
            "source": None,
        }
        return {"name": "g", "nodes": [node], "inputs": [], "outputs": [], "output_names": []}

    graph.update(nested(wrap, 25, dict(graph)))


def config(option, contents):
    Path("settings.cfg").write_text(contents)
    Options.parse({option: "settings.cfg"})


def huge_model(name):
    with open(name, "wb") as file:
        file.truncate(1 << 40)
    ge.compile(name)


def safetensors_header():
    with open("model.safetensors", "wb") as file:
        file.write((2**30).to_bytes(8, "little"))
        file.truncate(2**31)  # which takes no room on disk
    read_safetensors(Path("model.safetensors"))


def gguf_header(keys, *value):
    """A file of 2 GB whose first key has no name, and a `value` of these types and a count."""
    with open("model.gguf", "wb") as file:
        file.write(struct.pack(f"<4sIQQQ{len(value) - 1}IQ", b"GGUF", 3, 0, keys, 0, *value))
        file.truncate(2**31)
    GgufFile(Path("model.gguf"))


def checkpoint(**settings):
    read_config(Checkpoint(checkpoints.write(Path("checkpoint"), **settings)).settings("config.json"))


def unrolled(x):
    names = ["a", "bc"] * 10**5
    for k in range(len(names)):
        x = x * len(names[k]) + 1
    return x


def circular():
    (items := []).extend([items, items])
    return items


_AXES = f"float[{','.join('1' * 65)}]"
# By what its refusal must say.
CASES = {
    "2,147,483,647 bytes": [lambda: huge_model("m.onnx"), lambda: huge_model("m.pb")],
    "64 axes": [
        lambda: onnx_graph(f"({_AXES} x) => (y)", "y = Neg(x)"),
        lambda: onnx_graph("(float[1] x) => (y)", f"s = Constant<value_ints = {[1] * 65}>() y = Expand(x, s)"),
        lambda: Options.parse({"input_shape": {"x": [1] * 65}}),
        lambda: stored_with(lambda graph: graph["nodes"][0].update(outputs=[["float32", ["n"] * 65]])),
    ],
    "4,611,686,018,427,387,903 bytes": [
        lambda: onnx_graph(f"(float[n, 0, {HUGE}, {HUGE}] x) => (y)", "y = Identity(x)"),
        lambda: built(lambda x, y: x + y, [HUGE, 1], [HUGE]),
    ],
    "10,000 terms": [lambda: stored_size(["*", *[["+", *(f"{name}{k}" for k in range(101))] for name in "ab"]])],
    "200,000 characters": [
        lambda: built(lambda x: nested(lambda size: size * size, 60, es.Shape(x, dtype=np.int64)), ["n"])
    ],
    "100 levels of //": [lambda: stored_size(nested(lambda size: ["%", ["+", size, "n"], "m"], 101, "n"))],
    "65,536 pieces": [
        lambda: onnx_graph(f"(float[{HUGE}] x) => (y)", "s = SplitToSequence(x) y = ConcatFromSequence<axis = 0>(s)"),
        lambda: tensorflow_graph({"name": "y", "op": "Unpack", "input": ["x"], "attr": attributes(num={"i": HUGE})}),
        lambda: onnx_graph("(float[2] x) => (y)", f"y, z = Split<num_outputs = {HUGE}>(x)"),
        lambda: tensorflow_graph(
            {"name": "sizes", "op": "Cast", "input": ["x"], "attr": attributes(DstT={"type": 3})},
            {"name": "y", "op": "Reshape", "input": ["x", "sizes"]},
        ),
        lambda: built(lambda x: es.SplitD(x, split_dim=0, num_split=HUGE), [HUGE]),
        lambda: built(lambda x: es.Unpack(x, num=HUGE), [HUGE]),
    ],
    "24 levels of branches and loops": [lambda: branches(25), lambda: stored_with(stored_branches)],
    "1,000,000 nodes": [lambda: onnx_calls(35, 2), lambda: tensorflow_calls(35, 2), lambda: onnx_loops(24)],
    "100,000 nodes": [lambda: ge.jit(unrolled)(np.ones(2))],
    "40 levels of calls": [lambda: onnx_calls(41, 1), lambda: tensorflow_calls(41, 1), lambda: onnx_calls(1500, 1)],
    "2,147,483,648 bytes of constants": [onnx_sparse, tensorflow_repeats],
    "10,000 levels": [lambda: ge.estimate(chain(10_001))],
    "65,536 channels": [lambda: checkpoint(head_dim=2**30)],
    "100,000,000 bytes": [safetensors_header, lambda: gguf_header(1, 8, 2**30)],
    "65,536 keys and tensors": [lambda: gguf_header(HUGE, 8, 0)],
    "4,000,000 items in lists": [lambda: gguf_header(1, 9, 8, HUGE)],
    "1,048,576 bytes": [lambda: config("insert_op_conf", "#" * 2**21)],
    "100 levels of nesting": [
        lambda: config("fusion_switch_file", json.dumps(nested(lambda x: {"a": x}, 101, "on"))),
        lambda: config("modify_mixlist", "[" * 500_000),
        lambda: checkpoint(architectures=nested(lambda x: [x], 101, 0)),
        lambda: Options.parse({"dynamic_dims": circular()}),
        lambda: ge.jit(lambda x: x).compile(circular()),
    ],
}


def refusal(case):
    try:
        case()
    except ge.GEError as error:
        return error.cause
    return "it was accepted"


if __name__ == "__main__":
    cap_memory(256 << 20)
    cap_time(15)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        print(json.dumps({limit: list(map(refusal, cases)) for limit, cases in CASES.items()}, indent=1))
