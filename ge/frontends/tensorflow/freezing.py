"""Freezing a `tf.function` or a Keras model. This is the only module that uses TensorFlow."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from ge.errors import ArgumentError, GEError, TraceError
from ge.frontends.tensorflow import files
from ge.frontends.tensorflow.graphs import FrozenGraph
from ge.frontends.tensorflow.messages import GraphDef
from ge.options import Options
from ge.support.imports import require


def freeze(source: Any, options: Options) -> FrozenGraph:
    """The graph of `source`, in which variables are constants with the values that they have now."""
    tf = require("tensorflow", "tensorflow")
    constants = require("tensorflow.python.framework.convert_to_constants", "tensorflow")
    if isinstance(source, tf.compat.v1.GraphDef):
        return _decoded(source, "graph")
    is_function = isinstance(source, tf.types.experimental.Callable)
    name = getattr(source, "__name__", "function") if is_function else source.name
    try:
        concrete = _concrete(tf, source, options) if is_function else _traced_model(tf, source, options)
        frozen = constants.convert_variables_to_constants_v2(concrete, lower_control_flow=False)
        graph = _decoded(frozen.graph.as_graph_def(), name)
    except GEError:
        raise
    except Exception as error:
        remedy = "It must trace as a tf.function, and update no variable. Keras needs KERAS_BACKEND=tensorflow."
        raise TraceError(f"TensorFlow cannot freeze {name}: {type(error).__name__}: {error}", remedy) from error
    refs = [files.ref_of(y.name) for y in frozen.outputs]
    if not refs:
        raise TraceError(f"{name} returns no tensor", "Return its outputs.")
    names = _output_names(tf, concrete.structured_outputs, getattr(source, "output_names", None))
    outputs = dict(zip(names if len(set(names)) == len(refs) else map(str, refs), refs, strict=True))
    return graph._replace(inputs=[x.op.name for x in frozen.inputs], outputs=outputs)


def _decoded(graph_def: Any, name: str) -> FrozenGraph:
    return files.decode(GraphDef.FromString(graph_def.SerializeToString()), name)


def _output_names(tf: Any, returned: Any, layers: list[str] | None) -> list[str]:
    if isinstance(returned, Mapping) and not any(map(tf.nest.is_nested, returned.values())):
        return [str(key) for key in sorted(returned)]  # as tf.nest orders them
    return list(layers or (f"output_{index}" for index, _ in enumerate(tf.nest.flatten(returned))))


def _specs(tf: Any, options: Options, remedy: str) -> dict[str, Any]:
    if not options.input_shape:
        raise ArgumentError("the types of the inputs are not known", f"{remedy}, or give input_shape for float32 ones.")
    return {
        name: tf.TensorSpec([None if size < 0 else size for size in shape], tf.float32, name)
        for name, shape in options.input_shape.items()
    }


def _concrete(tf: Any, function: Any, options: Options) -> Any:
    if isinstance(function, tf.types.experimental.ConcreteFunction):
        return function
    if function.input_signature is not None or not inspect.signature(function.python_function).parameters:
        return function.get_concrete_function()
    return function.get_concrete_function(**_specs(tf, options, "Pass function.get_concrete_function(*arguments)"))


def _traced_model(tf: Any, model: Any, options: Options) -> Any:
    if inputs := getattr(model, "inputs", None):
        structure = (
            inputs if len(inputs) == 1 and not isinstance(getattr(model, "input", None), Mapping) else model.input
        )
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype, x.name), structure)
    else:
        specs = list(_specs(tf, options, "Call the model on keras.Input, within a keras.Model").values())
    given = specs[0] if isinstance(specs, list) and len(specs) == 1 else specs
    return tf.function(lambda x: model(x, training=False), autograph=True).get_concrete_function(given)
