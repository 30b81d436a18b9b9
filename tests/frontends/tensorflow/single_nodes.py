"""Running one of edge_cases.py in TensorFlow and in ge."""

import inspect

import ge
from ge.frontends.choice import open_model
from ge.frontends.specializing import ValuesNeededError
from ge.graph import dims
from ge.graph.signature import bind_sizes
from ge.ops.core.interpreter import interpret
from tests.frontends.tensorflow.edge_cases import Setting
from tests.frontends.tensorflow.oracle import tf

REFUSALS = (tf.errors.OpError, ValueError)


def _apply(case, convert):
    function = getattr(tf.raw_ops, case.op)
    operands = [list(map(convert, x)) if type(x) is tuple else convert(x) for x in case.inputs]
    results = function(**dict(zip(inspect.signature(function).parameters, operands, strict=False)), **case.attributes)
    return list(results) if isinstance(results, list | tuple) else [results]


def _array(x):
    return x.value if isinstance(x, Setting) else x


def tensorflows(case):
    """The results, or the error. None if TensorFlow has no kernel for these dtypes."""
    try:
        return [y.numpy() for y in _apply(case, lambda x: tf.constant(_array(x)))]
    except REFUSALS as error:
        lacks_kernel = "Could not find device" in str(error) or "not in the list of allowed values" in str(error)
        return None if lacks_kernel else error


class Node:
    """The case as a graph. TensorFlow is not told the shapes, so that it lets bad ones through."""

    def __init__(self, case):
        self.operands = {}

        def placeholder(x):
            self.operands[name := f"x{len(self.operands)}"] = x
            shape = _array(x).shape if case.op.endswith("ND") else None  # these two need a rank
            return tf.compat.v1.placeholder(_array(x).dtype, shape, name)

        with tf.Graph().as_default() as graph:
            self.outputs = [y.name for y in _apply(case, placeholder)]
        self.graph_def = graph.as_graph_def()

    def _with_shapes(self, is_open, feeds_settings):
        graph_def, feeds = tf.compat.v1.GraphDef(), {}
        graph_def.CopyFrom(self.graph_def)
        for node in graph_def.node[: len(self.operands)]:
            x = self.operands[node.name]
            if isinstance(x, Setting) and not (
                feeds_settings and x.value.ndim < 2
            ):  # a matrix is data, so it cannot be one
                node.op = "Const"
                node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(x.value))
                del node.attr["shape"]
            else:
                shape = (feeds.setdefault(node.name, _array(x))).shape
                is_data = is_open and node.name == "x0" and not isinstance(x, Setting)
                sizes = [None if is_data and axis < max(len(shape) - 1, 1) else n for axis, n in enumerate(shape)]
                node.attr["shape"].shape.CopyFrom(tf.TensorShape(sizes).as_proto())
        return graph_def, feeds

    def run(self, *, is_open, is_compiled, is_bad=False):
        """ge's results, or its error. If `is_open`, sizes are symbolic, and the interpreter is fed the settings."""
        graph_def, feeds = self._with_shapes(is_open, feeds_settings=is_open and not is_compiled)
        options = {"out_nodes": self.outputs}
        try:
            results = None if is_compiled else _interpret(open_model(graph_def, options, "case")[0], feeds, is_bad)
            return ge.compile(graph_def, **options).run(feeds) if results is None else results
        except ValuesNeededError:
            raise  # it says nothing about the case
        except ge.GEError as error:
            return error


def _interpret(importer, feeds, is_bad):
    """Specialise on the values and sizes that the graph cannot leave open.

    None if the feeds are bad and there are guards on sizes that depend on data, which only a compiled run checks.
    """
    sizes = bind_sizes(list(importer.inputs.items()), [feeds[name].shape for name in importer.inputs])
    settings = {"values": {}, "sizes": {}}
    while True:
        try:
            graph = importer.graph(**settings)
        except ValuesNeededError as need:
            settings["values"] |= {name: feeds[name] for name in need.names}
            settings["sizes"] |= {name: sizes[name] for name in need.sizes}
            continue
        margins = [dims.substitute(guard.margin, sizes) for guard in graph.guards]
        if not any(isinstance(margin, int) and margin < 0 for margin in margins):
            results = interpret(graph, [feeds[value.node.name] for value in graph.inputs])
            return None if is_bad and not all(isinstance(margin, int) for margin in margins) else results
        assert "hints" not in settings
        settings["hints"] = sizes
