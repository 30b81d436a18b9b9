"""Cases of control flow, sequences and optionals. The last two are made and taken apart within the graph."""

import numpy as np
import onnx.parser
from onnx import TensorProto, helper

from tests.frontends.onnx.differential.arithmetic import FLAG
from tests.frontends.onnx.differential.draws import Case, cases, f32, i32, i64


def subgraph(text):
    return onnx.parser.parse_graph(f"body {text}")


@cases("If")
def if_(d):
    def reading(graph):  # an input that only the branches take
        graph.node[0].input[:] = ["x1"]

    branches = {
        name: subgraph(f"() => (float[] {name}) {{ {name} = {text} }}")
        for name, text in (
            ("then_branch", "Neg(x0)"),
            ("else_branch", d.pick("Abs(x0)", "Constant<value = float[2] {1, 2}>()")),
        )
    }
    return Case([d.special(d.shape(2), f32), d.small(d.pick([], [1]), bool)], branches, exact=True, around=reading)


@cases("Loop")
def loop(d):
    def state_last(graph):
        graph.node[0].input[:] = ["" if case.inputs[k] is None else f"x{k}" for k in (1, 2, 0)]

    limit = d.maybe(i64(d.pick(-1, 0, 1, 3, 6)), 0.8)
    body = subgraph(f"""(int64 i, bool going, float[3] x) => (bool more, float[3] y, float[3] row) {{
        end = Constant<value = float {{{d.int(0, 4)}}}>()
        count = Cast<to = 1>(i)
        more = {"Less(count, end)" if limit is None or d.chance() else "Identity(going)"}
        y = Add(x, x)
        row = Neg(x) }}""")
    inputs = [d.special([3], f32), limit, d.maybe(np.array(d.chance(0.8)), 0.8)]
    case = Case(inputs, {"body": body}, 2, exact=True, around=state_last)
    return case


@cases("Scan")
def scan(d):
    body = subgraph("""(float[2,3] total, float[2,3] a, float[2,3] b) => (float[2,3] next, float[2,3] row) {
        next = Add(total, a)
        row = Mul(next, b) }""")
    attrs = d.attrs(scan_input_axes=[[d.axis(3), d.axis(3)]], scan_output_axes=[[d.axis(3)]])
    attrs |= d.attrs(scan_input_directions=[d.ints(0, 1, 2)], scan_output_directions=[[0], [1]])
    attrs |= d.attrs(directions=[d.ints(0, 1, 2)]) | {"body": body, "num_scan_inputs": 2}
    length = d.int(1, 4)
    rows = [np.moveaxis(d.small([length, 2, 3], f32), 0, axis) for axis in attrs.get("scan_input_axes", [0, 0])]
    inputs = [d.spoiled(d.small([2, 3], f32)), *rows]
    return Case(inputs if d.opset >= 9 else [None, *(np.stack([x, -x]) for x in inputs)], attrs, 2)


def in_sequence(count, gives_sequence):
    """The first `count` inputs become one sequence, and a result that is one is concatenated."""

    def edit(graph):
        node = graph.node[0]
        before = [helper.make_node("SequenceConstruct", node.input[:count], ["sequence"])] if count else []
        node.input[:count] = ["sequence"] * bool(count)
        after = [helper.make_node("ConcatFromSequence", ["result"], ["y0"], axis=0)] * gives_sequence
        node.output[0] = "result" if gives_sequence else "y0"
        nodes = [*before, onnx.NodeProto.FromString(node.SerializeToString()), *after]
        del graph.node[:]
        graph.node.extend(nodes)

    return edit


@cases("SequenceAt SequenceInsert SequenceErase SequenceLength SequenceConstruct SequenceMap")
def sequence(d):
    is_ragged, count = d.chance(), d.int(2, 4)
    pieces = [d.special([d.int(0, 3) if is_ragged else 2, 2], f32) for _ in range(count)]
    at = d.maybe(d.pick(i32, i64)(d.int(-count - 1, count + 1)), 1 if d.op == "SequenceAt" else 0.8)
    rest = {"SequenceAt": [at], "SequenceErase": [at], "SequenceInsert": [d.normal(1, 2), at]}.get(d.op, [])
    invalid = bool(rest) and at is not None and not -count <= at < count + (d.op == "SequenceInsert")
    attrs = {}
    if d.op == "SequenceMap":
        rest, attrs = (
            [d.normal(2)],
            {"body": subgraph("(float[n,2] a, float[2] b) => (float[n,2] c) { c = Mul(a, b) }")},
        )
    around = in_sequence(0 if d.op == "SequenceConstruct" else count, d.op not in ("SequenceAt", "SequenceLength"))
    return Case([*pieces, *rest], attrs, exact=True, invalid=invalid, around=around)


@cases("SequenceEmpty")
def sequence_empty(d):
    def counted(graph):
        graph.node[0].output[0] = "sequence"
        graph.node.append(helper.make_node("SequenceLength", ["sequence"], ["y0"]))

    return Case([], d.attrs(dtype=[1, 7]), around=counted)


@cases("ConcatFromSequence")
def concat_from_sequence(d):
    shape, attrs, count = d.shape(1, 3), d.attrs(new_axis=FLAG), d.int(1, 3)
    attrs["axis"] = d.axis(len(shape) + attrs.get("new_axis", 0))
    return Case([d.special(shape, f32) for _ in range(count)], attrs, exact=True, around=in_sequence(count, False))


@cases("SplitToSequence")
def split_to_sequence(d):
    def last(graph):
        graph.node[0].output[0] = "sequence"
        graph.node.append(helper.make_node("Constant", [], ["at"], value=helper.make_tensor("", 7, [], [-1])))
        graph.node.append(helper.make_node("SequenceAt", ["sequence", "at"], ["y0"]))

    x = d.special(d.shape(2, 3, 0), f32)
    attrs = d.attrs(axis=[d.axis(x.ndim)], keepdims=FLAG)
    size = x.shape[attrs.get("axis", 0)]
    lengths = d.pick(None, i64(d.int(1, 6)), i64([0, first := d.int(0, size), size - first]))
    departs = "keepdims counts although split is given" * (lengths is not None and attrs.get("keepdims") == 0)
    return Case([x, lengths], attrs, exact=True, around=last, departs=departs)


@cases("Optional OptionalGetElement OptionalHasElement")
def optional(d):
    x, kind = d.maybe(d.special(d.shape(), f32), 0.7), helper.make_tensor_type_proto(TensorProto.FLOAT, None)

    def wrapped(graph):
        reader = "OptionalHasElement" if d.op == "Optional" else d.op
        del graph.node[:]
        graph.node.append(helper.make_node("Optional", ["x0"] * (x is not None), ["optional"], type=kind))
        graph.node.append(helper.make_node(reader, ["optional"], ["y0"]))

    invalid = x is None and d.op == "OptionalGetElement"
    oracle = (
        (lambda x: [False]) if x is None and d.opset >= 28 and not invalid else None
    )  # the reference's optionals are never empty
    return Case([x], d.attrs(type=[kind]), exact=True, invalid=invalid, around=wrapped, oracle=oracle)
