"""Cases of the domain ai.onnx.ml. test_ml.py has strings and ZipMap."""

from functools import partial

import numpy as np
import onnx
from onnx.numpy_helper import from_array

from tests.frontends.onnx.differential import draws
from tests.frontends.onnx.differential.draws import Case, f32, f64, i32, i64, u8
from tests.frontends.onnx.differential.layers import FLAG

cases = partial(draws.cases, domain=draws.ML)
MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
EDGES = [np.nan, np.inf, -np.inf, -0.0, 1e-45]


def floats(d, count):
    return d.normal(count).tolist()


def labels(d, count):
    return d.pick(list(range(count)), d.random.permutation(20)[:count].tolist())


def samples(d, dtype):
    """Rows that often meet a threshold exactly."""
    x = d.small(d.pick([40, 3], [40, 3], [1, 4]), dtype)
    return d.sprinkled(x, EDGES, 0.2) if x.dtype.kind == "f" else x


def listed_trees(d, prefix, voters, weights):
    """`voters` gives the targets of a tree's leaves."""
    nodes, votes, modes = [], [], d.pick(MODES, [d.pick(*MODES)])
    for tree in range(d.pick(1, 3, 19)):
        pending, count = [0], 1
        while pending:
            number = pending.pop(d.pick(0, -1))
            if count < 12 and d.chance(0.7):
                sides = d.pick((count, count + 1), (count + 1, count))
                nodes.append((tree, number, d.int(0, 2), f"BRANCH_{d.pick(*modes)}", *sides))
                pending, count = [*pending, *sides], count + 2
            else:
                nodes.append((tree, number, 0, "LEAF", 0, 0))
                votes += [(tree, number, target) for target in voters(tree)]
    names = [f"nodes_{name}" for name in ("treeids", "nodeids", "featureids", "modes", "truenodeids", "falsenodeids")]
    names += [f"{prefix}_{name}ids" for name in ("tree", "node", "")]
    attrs = dict(zip(names, map(list, [*zip(*nodes, strict=True), *zip(*votes, strict=True)]), strict=True))
    attrs |= d.attrs(nodes_missing_value_tracks_true=[d.ints(0, 1, len(nodes))], nodes_hitrates=[[1.0] * len(nodes)])
    thresholds = d.sprinkled(d.small([len(nodes)], f32), EDGES)
    return attrs | {"nodes_values": thresholds.tolist(), f"{prefix}_weights": weights(len(votes))}


def with_tensors(d, attrs, x):
    """Opset 3 has doubles as tensors."""
    if d.opset < 3 or x.dtype != f64 or d.chance(0.2):
        return attrs
    names = {"nodes_values", "nodes_hitrates", "base_values", "class_weights", "target_weights"} & attrs.keys()
    tensors = {f"{name}_as_tensor": from_array(f64(attrs[name]) * (1 + 1e-12)) for name in names}
    return {name: value for name, value in attrs.items() if name not in names} | tensors


@cases("TreeEnsembleRegressor")
def tree_regressor(d):
    count, x = d.pick(1, 2, 19), samples(d, d.pick(f32, f64))
    voters = d.pick(lambda tree: range(count), lambda tree: [tree % count], lambda tree: [d.int(0, count - 1)])
    has_base = d.chance()  # which ONNX Runtime adds only to a target that has a vote
    voters = (lambda tree, some=voters: some(tree) if tree else range(count)) if has_base else voters
    attrs = listed_trees(d, "target", voters, partial(floats, d)) | {"n_targets": count}
    attrs |= d.attrs(aggregate_function=["SUM", "AVERAGE", "MIN", "MAX"])
    attrs |= {"base_values": floats(d, count)} if has_base else {}
    return Case([x], with_tensors(d, attrs | d.attrs(post_transform=TRANSFORMS), x), error=2e-4)


@cases("TreeEnsembleClassifier")
def tree_classifier(d):
    count, x = d.pick(2, 3), samples(d, d.pick(f32, f64, f64, i64))
    voters = d.pick(lambda tree: range(count), lambda tree: [tree % count] if tree else range(count))
    weights = d.pick(partial(floats, d), lambda n: (abs(d.normal(n)) / 4).tolist())
    attrs = listed_trees(d, "class", voters if count > 2 else lambda tree: [0], weights)
    attrs |= d.attrs(post_transform=TRANSFORMS[: count + 2], base_values=[floats(d, 1 if count == 2 else count)])
    return Case([x], with_tensors(d, attrs | {"classlabels_int64s": labels(d, count)}, x), 2, error=2e-4)


@cases("TreeEnsemble")
def tree_ensemble(d):
    count, dtype, roots, sides, leaves = d.pick(1, 3), d.pick(f32, f64), [], [], 0
    for _ in range(d.pick(1, 3, 19)):
        roots.append(at := len(sides))
        sides.append([])
        while at < len(sides):
            for _ in range(2):
                is_leaf = len(sides) > roots[-1] + 5 or d.chance(0.4)
                sides[at] += [leaves if is_leaf else len(sides), int(is_leaf)]
                leaves += is_leaf
                sides += [] if is_leaf else [[]]
            at += 1
    names = [f"nodes_{side}{name}" for side in ("true", "false") for name in ("nodeids", "leafs")]
    attrs, modes = dict(zip(names, np.transpose(sides).tolist(), strict=True)), d.between(0, 6, [len(sides)], u8)
    members = [x for _ in range((modes == 6).sum()) for x in (*d.random.permutation(6)[: d.int(1, 5)] - 2, np.nan)]
    attrs |= {"membership_values": from_array(np.array(members, dtype))} if members else {}
    attrs |= {"nodes_modes": from_array(modes), "nodes_splits": from_array(d.small(modes.shape, dtype))}
    attrs |= {"nodes_featureids": d.ints(0, 2, len(modes)), "tree_roots": roots, "n_targets": count}
    attrs |= {"leaf_targetids": d.ints(0, count - 1, leaves), "leaf_weights": from_array(d.normal(leaves, dtype=dtype))}
    attrs |= d.attrs(aggregate_function=range(4), post_transform=[0, 3, 4])  # ONNX Runtime swaps 1 and 2
    attrs |= d.attrs(nodes_missing_value_tracks_true=[d.ints(0, 1, len(modes))])
    attrs |= d.attrs(nodes_hitrates=[from_array(np.ones(len(modes), f32))]) if dtype is f32 else {}
    return Case([samples(d, dtype).round()], attrs, error=2e-4)  # ONNX Runtime truncates what it looks up in a set


@cases("LinearRegressor LinearClassifier")
def linear(d):
    count, x = d.int(1, 3), d.normal(*d.pick([5, 4], [4]))
    attrs = {"coefficients": floats(d, 4 * count), "intercepts": floats(d, count)}
    attrs |= d.attrs(post_transform=TRANSFORMS[: count + 3])
    if d.op == "LinearRegressor":
        return Case([x], attrs | {"targets": count}, error=2e-4)
    attrs |= {"classlabels_ints": labels(d, max(count, 2))} | d.attrs(multi_class=FLAG)
    return Case([(3 * x).astype(d.pick(f32, f64, i32))], attrs, 2, error=2e-4)


@cases("SVMRegressor SVMClassifier")
def svm(d):
    count, attrs = d.int(2, 4), d.attrs(post_transform=TRANSFORMS[:4])
    sizes = d.ints(1, 3, count) if d.chance(0.8) or count == 2 else []
    if sizes:
        attrs |= {
            "kernel_type": d.pick("LINEAR", "POLY", "RBF", "SIGMOID"),
            "support_vectors": floats(d, 3 * sum(sizes)),
        }
    attrs["kernel_params"] = [0.3, 0.5, d.pick(2.0, 3.0, 5.0)]
    if d.op == "SVMRegressor":
        attrs |= {"n_supports": sum(sizes), "coefficients": floats(d, sum(sizes) or 3), "rho": floats(d, 1)}
        return Case([d.normal(6, 3)], attrs | d.attrs(one_class=FLAG), error=1e-4)
    pairs = count * (count - 1) // 2
    attrs |= {"classlabels_ints": labels(d, count), "rho": floats(d, pairs if sizes else count)}
    attrs["coefficients"] = floats(d, sum(sizes) * (count - 1) or 3 * count)
    attrs |= {"vectors_per_class": sizes} if sizes else {}
    attrs |= {"prob_a": floats(d, pairs), "prob_b": floats(d, pairs)} if sizes and d.chance() else {}
    return Case([d.normal(6, 3)], attrs, 2, error=1e-4)


@draws.cases("CDist", draws.MICROSOFT)
def distances(d):
    dtype, metric = d.pick(f32, f64), d.pick("sqeuclidean", "euclidean")
    return Case([d.normal(d.int(1, 4), 5, dtype=dtype), d.normal(3, 5, dtype=dtype)], {"metric": metric}, error=1e-5)


@cases("Scaler Normalizer")
def scaling(d):
    x, count = d.small(d.pick([6, 2], [2]), d.pick(f32, f64, i32, i64)), d.int(1, 2)
    if d.op == "Normalizer":
        return Case([x], {"norm": d.pick("MAX", "L1", "L2")})
    return Case([d.spoiled(x)], {"offset": floats(d, count), "scale": floats(d, count)})


@cases("Binarizer")
def binarizer(d):
    x = d.spoiled(d.small([4, 3], f32))
    return Case([x], d.attrs(threshold=[1.0, -0.5]), invalid=bool(np.isnan(x).any()))


@cases("Imputer")
def imputer(d):
    x, count = samples(d, d.pick(f32, i64))[:, :3], d.pick(1, 3)
    if x.dtype == i64:
        return Case([x], {"imputed_value_int64s": d.ints(5, 9, count), "replaced_value_int64": d.int(0, 1)})
    return Case([x], {"imputed_value_floats": floats(d, count), "replaced_value_float": d.pick(np.nan, 1.0)})


@cases("ArrayFeatureExtractor")
def array_feature_extractor(d):
    indices = d.sprinkled(d.between(0, 3, d.shape(0, 2, 0)), [4], 0.05)
    return Case([d.small([*d.shape(0, 2, 0), 4], d.pick(f32, i64)), indices], invalid=bool((indices > 3).any()))


@cases("FeatureVectorizer")
def feature_vectorizer(d):
    dtype, count = d.pick(f32, i64), d.int(1, 3)
    return Case([d.small([3, d.int(1, 4)], dtype) for _ in range(count)], {"inputdimensions": d.ints(1, 4, count)})


@cases("OneHotEncoder")
def one_hot_encoder(d):
    x = (d.small(d.shape(1, 2, 0), f32) * 0.75).astype(d.pick(f32, f64, i64))
    attrs = {"cats_int64s": (d.random.permutation(5)[: d.int(3, 5)] - 2).tolist()} | d.attrs(zeros=FLAG)
    return Case([x], attrs, invalid=attrs.get("zeros") == 0 and not np.isin(x.astype(i64), attrs["cats_int64s"]).all())


@cases("LabelEncoder")
def label_encoder(d):
    d.opset = max(d.opset, 2)  # the first always has strings
    d.schema = onnx.defs.get_schema(d.op, d.opset, d.domain)
    (keys, dtype), (values, result) = (d.pick(("floats", f32), ("int64s", i64)) for _ in range(2))
    odd = np.nan if dtype is f32 and d.opset == 4 else 9  # before that, ONNX Runtime finds no NaN
    table, results = d.sprinkled(d.small([4], dtype), [odd]), d.between(5, 99, [4], result)
    if d.opset == 4 and d.chance():
        tensors = {"keys_tensor": table, "values_tensor": results, "default_tensor": np.array([7], result)}
        return Case([samples(d, dtype)], {name: from_array(x) for name, x in tensors.items()})
    attrs = {f"keys_{keys}": table.tolist(), f"values_{values}": results.tolist()}
    return Case([samples(d, dtype)], attrs | d.attrs(**{f"default_{values[:-1]}": [result(7).item()]}))
