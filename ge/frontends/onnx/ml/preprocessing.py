"""The steps around a model: scaling, imputing, encoding, and ZipMap."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ge.errors import ArgumentError, DTypeError
from ge.es_api import es_all as es
from ge.frontends.onnx.ml import scores
from ge.frontends.onnx.ml.scores import numbers, require
from ge.frontends.onnx.registry import ML, Node, translates
from ge.frontends.onnx.text import Maps, Text
from ge.graph import Array
from ge.graph.dtypes import F32, F64, FLOATS, I64
from ge.ops.core import Tensor, checks, guards
from ge.ops.flow import assertions
from ge.ops.library.basics import cast, flat, joined, padded_rank
from ge.ops.library.indexing import insertion_points

_translates = partial(translates, domain=ML)
_KINDS = {"strings": np.dtype(object), "int64s": I64, "floats": F32}  # by the ending of an attribute's name


@_translates("Scaler")
def scaler(node: Node, x: Tensor) -> Tensor:
    x = x if x.dtype == F64 else cast(x, F32)
    offset, scale = (numbers(node, name, x.dtype) for name in ("offset", "scale"))
    x = x - offset if offset.size else x
    return cast(x * scale if scale.size else x, F32)


@_translates("Normalizer")
def normalizer(node: Node, x: Tensor) -> Tensor:
    checks.one_of("norm", kind := node["norm"], ("MAX", "L1", "L2"))
    x = cast(x, F32)
    if kind == "MAX":
        norm = es.ReduceMax(x, [-1], keep_dims=True)
    else:
        norm = es.ReduceSum(abs(x) if kind == "L1" else x * x, [-1], keep_dims=True)
    return es.SelectV2(norm == 0, x, x / (es.Sqrt(norm) if kind == "L2" else norm))


@_translates("Binarizer")
def binarizer(node: Node, x: Tensor) -> Tensor:
    if x.dtype in FLOATS:
        assertions.require(~es.IsNan(x), ArgumentError, "the input of Binarizer has a NaN")
    return cast(x > node["threshold"], x.dtype)


@_translates("Imputer")
def imputer(node: Node, x: Tensor) -> Tensor:
    kind = "float" if x.dtype in FLOATS else "int64"
    missing, values = node[f"replaced_value_{kind}"], np.array(node[f"imputed_value_{kind}s"], x.dtype)
    return es.SelectV2(es.IsNan(x) if np.isnan(missing) else x == missing, values, x)


@_translates("ArrayFeatureExtractor")
def array_feature_extractor(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return es.GatherV2(padded_rank(x, 2), flat(indices), -1)


@_translates("FeatureVectorizer")
def feature_vectorizer(node: Node, *inputs: Tensor) -> Tensor:
    checks.length_is("inputdimensions", node["inputdimensions"], len(inputs))
    pieces = [es.Flatten(padded_rank(cast(x, F32), 2), axis=1) for x in inputs]
    widths = zip(pieces, node["inputdimensions"], strict=True)
    return joined([es.Pad(x, [0, 0, 0, width - x.shape[1]]) for x, width in widths], 1)


def _table(node: Node, prefix: str) -> Array:
    """The one attribute whose name starts with `prefix`."""
    given = [
        np.array(node[f"{prefix}_{kind}"], dtype) for kind, dtype in _KINDS.items() if node.get(f"{prefix}_{kind}")
    ]
    given += [node[name].ravel() for name in [f"{prefix}_tensor"] if name in node.attributes]
    require(len(given) == 1, f"there are {len(given)} lists of {prefix}, not 1")
    return given[0]


def _comparable(node: Node, x: Tensor | Text, keys: Array) -> tuple[Tensor, Array]:
    if isinstance(x, Text) != (keys.dtype == object):
        raise DTypeError("of the input and the keys, only one has strings", "Give both the same type.")
    return (x.codes, node.vocabulary.encode(keys)) if isinstance(x, Text) else (cast(x, keys.dtype), keys)


def _mapped(node: Node, given: Tensor | Text, keys: Array, values: Array) -> Tensor | Text:
    """The value of each element's key, or else the default. NaN is a key like any other."""
    require(len(keys) == len(values), f"there are {len(keys)} keys, but {len(values)} values")
    x, keys = _comparable(node, given, keys)
    keys, firsts = np.unique(keys, return_index=True)
    kind = "string" if values.dtype == object else "float" if values.dtype in FLOATS else "int64"
    default = np.asarray(node.get("default_tensor", node[f"default_{kind}"]), values.dtype)
    values = np.append(values[firsts], default.reshape(1))
    at = es.Minimum(insertion_points(es.Const(value=keys), x), len(keys) - 1)
    nearest = es.Gather(keys, at)
    is_found = (nearest == x) | (es.IsNan(nearest) & es.IsNan(x)) if x.dtype in FLOATS else nearest == x
    y = es.Gather(node.vocabulary.encode(values) if kind == "string" else values, es.SelectV2(is_found, at, len(keys)))
    return Text(y) if kind == "string" else y


@_translates("LabelEncoder", "CategoryMapper", takes_text=True)
def label_encoder(node: Node, x: Tensor | Text) -> Tensor | Text:
    if node.op_type == "LabelEncoder" and node.opset > 1:
        return _mapped(node, x, _table(node, "keys"), _table(node, "values"))
    strings = np.array(node.get("classes_strings") or node["cats_strings"], object)
    sides = strings, np.array(node.get("cats_int64s", range(len(strings))), I64)
    return _mapped(node, x, *(sides if isinstance(x, Text) else sides[::-1]))


@_translates("OneHotEncoder", takes_text=True)
def one_hot_encoder(node: Node, given: Tensor | Text) -> Tensor:
    x, categories = _comparable(node, given, _table(node, "cats"))
    matches = x[..., None] == categories
    if not node["zeros"]:
        assertions.require(es.ReduceAny(matches, [-1]), ArgumentError, "a category is unknown to OneHotEncoder")
    return cast(matches, F32)


@_translates("ZipMap")
def zip_map(node: Node, x: Tensor) -> Any:
    x, keys = scores.rows(x), scores.classes(node)
    guards.require_equal(x.dims[1], len(keys), f"there are {len(keys)} labels for {x.dims[1]} columns")
    return Maps(keys, x)
