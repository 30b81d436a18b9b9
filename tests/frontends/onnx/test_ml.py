"""Strings and ZipMap, and the files that skl2onnx and onnxmltools export, against ONNX Runtime."""

import pickle

import numpy as np
import pytest

import ge
from ge.cli.main import main
from ge.errors import DTypeError, UnsupportedError
from tests.frontends.onnx.differential.judging import in_onnxruntime
from tests.frontends.onnx.models import floats, parse

WORDS = np.array([["b", "né"], ["", "a"], ["zebra", "zebra"]], object)
CLASSIFIER = """g (float[n, 2] x) => (string[n] label, seq(map(string, float[])) maps) {
    l, p = ai.onnx.ml.LinearClassifier<coefficients = [1.0, 2.0, -1.0, 0.5, 0.0, -2.0], intercepts = [0.0, 0.1, 0.2],
        classlabels_strings = ["né", "", "c"], post_transform = "SOFTMAX">(x)
    label = Cast<to = 8>(l)
    maps = ai.onnx.ml.ZipMap<classlabels_strings = ["né", "", "c"]>(p) }"""


def model_of(text, opset=2):
    return parse(text, opset=19, domains=f', "ai.onnx.ml": {opset}')


def assert_same(results, wanted, error=1e-5):
    for got, want in zip(results, wanted, strict=True):
        assert type(got) is type(want)
        if isinstance(want, list):
            assert [sorted(row) for row in got] == [sorted(row) for row in want]
            got, want = (np.array([[row[key] for key in sorted(row)] for row in side]) for side in (got, want))
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=error, atol=error, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)


def test_labels_and_maps_are_kept_wherever_the_model_goes(tmp_path):
    import ge.onnxruntime

    proto, feeds = model_of(CLASSIFIER), {"x": floats(9, 2)}
    wanted, model = in_onnxruntime(proto, feeds), ge.compile(proto)
    model.save(path := tmp_path / "m.om")
    copies = [ge.load(path), ge.load(path, trust_code=False), pickle.loads(pickle.dumps(model))]
    for each in (model, *copies, *(ge.compile(proto.SerializeToString()) for _ in range(2))):
        assert_same(each.run(feeds), wanted)
    assert_same(ge.onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds), wanted)
    assert model.run([floats(0, 2)])[1] == []
    assert_same(ge.compile(proto, out_nodes="l").run(feeds), wanted[:1])


def test_what_works_on_numbers_refuses_strings(tmp_path, capsys):
    (model := ge.compile(model_of(CLASSIFIER))).save(path := str(tmp_path / "m.om"))
    with pytest.raises(UnsupportedError, match="cannot be traced"):
        ge.jit(lambda x: model.run([x]))(floats(3, 2))
    for command in (["run", path], ["triton", "add", path, str(tmp_path / "repository")]):
        assert main(command) != 0
        assert "has strings" in " ".join(capsys.readouterr().err.split())
    assert {item["name"] for item in ge.compare(model, model, [floats(3, 2)])["outputs"]} == {"label", "maps"}


@pytest.mark.parametrize(
    ("opset", "result", "body"),
    [
        (1, "float", 'y = ai.onnx.ml.OneHotEncoder<cats_strings = ["a", "né", ""]>(x)'),
        (1, "int64", 'y = ai.onnx.ml.LabelEncoder<classes_strings = ["b", "a"], default_int64 = 7>(x)'),
        (2, "float", 'y = ai.onnx.ml.LabelEncoder<keys_strings = ["b", "a"], values_floats = [0.5, 2.0]>(x)'),
        (4, "string", 'y = ai.onnx.ml.LabelEncoder<keys_strings = ["b", "a"], values_strings = ["a", "c"]>(x)'),
        (
            1,
            "string",
            """k = ai.onnx.ml.CategoryMapper<cats_strings = ["b", "a"], cats_int64s = [5, 3], default_int64 = 4>(x)
            y = ai.onnx.ml.CategoryMapper<cats_strings = ["p", "q"], cats_int64s = [3, 4], default_string = "?">(k)""",
        ),
        (1, "string", "k = Constant<value_ints = [1]>() t = ai.onnx.ml.ArrayFeatureExtractor(x, k) y = Transpose(t)"),
        (1, "bool", "a, b = Split<axis = 1, num_outputs = 2>(x) y = Equal(a, b)"),
        (1, "string", 'c = Constant<value_strings = ["b", "a"]>() same = Equal(x, c) y = Where(same, c, x)'),
    ],
)
def test_strings_as_inputs(opset, result, body):
    proto = model_of(f"g (string[n, 2] x) => ({result}[] y) {{ {body} }}", opset)
    model, wanted = ge.compile(proto), in_onnxruntime(proto, {"x": WORDS})
    for given in (WORDS, WORDS.astype(str), np.char.encode(WORDS.astype(str)), WORDS.tolist()):
        assert_same(model.run([given]), wanted)
    with pytest.raises(DTypeError, match="input x takes strings"):
        model.run([np.zeros((3, 2), np.int64)])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Cast<to = 1>(x)", "cannot be cast"),
        ("y = StringConcat(x, x)", "no such op"),
        ("y = Unique(x)", "cannot work on strings"),
        ("y = If<then_branch = t () => (x) {}, else_branch = e () => (x) {}>(c)", "strings"),
    ],
)
def test_other_work_on_strings_is_refused(body, message):
    with pytest.raises(UnsupportedError, match=message):
        ge.compile(model_of(f"g (string[n] x, bool c) => (y) {{ {body} }}"))


def exported(estimator, table, target):
    """The fitted estimator's file, and feeds for it."""
    import lightgbm
    import onnxmltools
    import skl2onnx
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn.pipeline import Pipeline

    if isinstance(estimator, Pipeline):
        feeds = {name: table[[name]].to_numpy(object if name == "colour" else np.float32) for name in table}
        types = [
            (name, skl2onnx.algebra.type_helper.guess_initial_types(x[:1], None)[0][1]) for name, x in feeds.items()
        ]
        return skl2onnx.to_onnx(estimator.fit(table, target), initial_types=types), feeds
    x = table.drop(columns="colour").to_numpy(np.float32)
    types = [("X", FloatTensorType([None, x.shape[1]]))]
    if isinstance(estimator, xgboost.XGBModel):
        return onnxmltools.convert_xgboost(estimator.fit(x, target), initial_types=types), {"X": x}
    if isinstance(estimator, lightgbm.LGBMModel):
        estimator.fit(x, target, categorical_feature=[3])
        return onnxmltools.convert_lightgbm(estimator, initial_types=types), {"X": x}
    x = x if estimator.__sklearn_tags__().input_tags.allow_nan else np.nan_to_num(x)
    return skl2onnx.to_onnx(estimator.fit(x, target), x[:1]), {"X": x}


def estimators():
    import lightgbm
    import xgboost
    from sklearn import compose, ensemble, impute, linear_model, pipeline, preprocessing, svm

    numeric = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    encoders = preprocessing.OneHotEncoder(handle_unknown="ignore"), preprocessing.OrdinalEncoder()
    columns = compose.make_column_transformer((numeric, ["a", "b"]), *((step, ["colour"]) for step in encoders))
    return {
        "forest": ensemble.RandomForestClassifier(9, random_state=0),
        "boosting": ensemble.GradientBoostingClassifier(n_estimators=9),
        "svc": svm.SVC(),
        "pipeline": pipeline.make_pipeline(columns, linear_model.LogisticRegression()),
        "xgboost": xgboost.XGBClassifier(n_estimators=9, n_jobs=1),
        "lightgbm": lightgbm.LGBMClassifier(n_estimators=9, n_jobs=1, verbose=-1, min_data_per_group=5),
        "svr": svm.SVR(),
        "extra trees": ensemble.ExtraTreesRegressor(9, random_state=0),
    }


def table_and_target(classes):
    import pandas

    random = np.random.default_rng(0)
    x = random.normal(size=(300, 3)).astype(np.float32)
    kinds = random.integers(6, size=300)
    score = x @ [1, -1, 0.5] + kinds % 2
    x[random.random(x.shape) < 0.1] = np.nan
    columns = dict(zip("abc", x.T, strict=True)) | {"kind": np.float32(kinds), "colour": np.array([*"rgbcmy"])[kinds]}
    return pandas.DataFrame(columns), np.digitize(score, [0, 1][: classes - 1])


@pytest.mark.models
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", ["forest", "boosting", "svc", "pipeline", "xgboost", "lightgbm", "svr", "extra trees"])
def test_an_exported_model(name, classes):
    table, target = table_and_target(classes)
    is_named = name not in ("xgboost", "svr", "extra trees")
    proto, feeds = exported(estimators()[name], table, np.array(["no", "yes", "maybe"])[target] if is_named else target)
    assert_same(ge.compile(proto).run(feeds), in_onnxruntime(proto, feeds))
