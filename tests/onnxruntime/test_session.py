"""`ge.onnxruntime` against the installed ONNX Runtime: each function of `ort` must give the same, or raise the same."""

import copy
import threading
import warnings

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import ge.onnxruntime
from ge.host_functions import random

X, K = np.arange(6, dtype=np.float32).reshape(3, 2), np.array(1)
FEED = {"x": X, "k": K}
PAIR = """(float[n, 2] x, int64 k, float[2] w) => (float[n, 2] y, int64 z) <float[2] w = {1, 2}, float[1] c = {3}>
    { t = Add(x, w)  y = Mul(t, c)  z = Neg(k) }"""


def serialized(text=PAIR, header="ir_version: 9"):
    return onnx.parser.parse_model(f'<{header}, opset_import: ["": 18]> g {text}').SerializeToString()


def outcome(function, ort):
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            return plain(function(ort)), any(item.category is UserWarning for item in caught)
    except Exception as error:
        return "raises", type(error).__name__


def plain(x):
    if isinstance(x, list | tuple):
        return [plain(item) for item in x]
    return (str(x.dtype), x.shape, x.tolist()) if isinstance(x, np.ndarray) else x


def check(function, raises=False):
    expected = outcome(function, onnxruntime)
    assert (expected[0] == "raises") == raises, expected
    assert outcome(function, ge.onnxruntime) == expected


def described(session):
    sides = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return [[(x.name, x.type, x.shape, str(x)) for x in side] for side in sides]


def options_with(ort, **settings):
    options = ort.SessionOptions()
    for name, value in settings.items():
        setattr(options, name, value)
    return options


GOOD = [{}, {"x": [[1, 2]]}, {"x": [X[0], X[1]]}, {"x": X[:0]}, {"x": X[::-1]}, {"x": np.ma.array(X)}, {"w": X[2]}]
BAD = [
    *({"x": x} for x in (X.astype(float), X.astype("F"), X[0], X.T, [], [[1], [1, 2]], ((1, 2),), "a", {}, None)),
    *({"x": np.array([["a", "b"]])}, {"k": 3}, {"k": np.int64(3)}, {"w": X[:, 0]}, {"q": X}, {"c": X[0, :1]}),
]


@pytest.mark.parametrize("change", GOOD + BAD, ids=range(len(GOOD + BAD)))
def test_feeds(change):
    check(lambda ort: ort.InferenceSession(serialized()).run(None, FEED | change), any(change is x for x in BAD))


@pytest.mark.parametrize("names", [[], ["z"], ["z", "y", "z"], ("y",), ["q"], ["x"], "z"])
def test_output_names(names):
    check(lambda ort: ort.InferenceSession(serialized()).run(names, FEED), names in (["q"], ["x"], "z"))


@pytest.mark.parametrize("feed", [{"x": X}, {"x": X, "q": K}, [X, K]])
def test_missing_inputs(feed):
    check(lambda ort: ort.InferenceSession(serialized()).run(None, feed), raises=True)


@pytest.mark.parametrize(
    ("text", "a", "b", "raises"),
    [
        ("(float[n] a, float[n] b) => (float[n] y) { y = Concat<axis = 0>(a, b) }", X[0], X[:, 0], False),
        ("(float[n] a, float[m] b) => (float[7, 7] y) { y = Add(a, b) }", X[0], X[1], False),
        ("(float[] a, float[] b) => (float[] y) { y = Add(a, b) }", X, X[1, 0, ...], False),
        ("(float[n] a, int64[1] b) => (float[] y) { y = Unsqueeze(a, b) }", X[0], np.array([1]), False),
        ("(float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }", X[0], X[:, 0], True),
        ("(float[n, k] a, float[l, m] b) => (float[n, m] y) { y = MatMul(a, b) }", X, X, True),
        ("(float[n] a, int64[1] b) => (float[1] y) { y = Gather(a, b) }", X[0], np.array([5]), True),
        ("(float[n] a, int64[1] b) => (float[m] y) { y = Reshape(a, b) }", X[0], np.array([5]), True),
    ],
)
def test_what_only_the_ops_decide(text, a, b, raises):
    check(lambda ort: ort.InferenceSession(serialized(text)).run(None, {"a": a, "b": b}), raises)


@pytest.mark.parametrize("output", ["float[]", "float[?, ?]", "float[a, b]", "float[n, ?]"])
def test_descriptions(output):
    data = serialized(f"(float[n, 2] x, bool[-1, ?] unused) => ({output} y) {{ y = Relu(x) }}")
    check(lambda ort: described(ort.InferenceSession(data)))


@pytest.mark.parametrize("more", ["", ', model_version: 3, domain: "d", doc_string: "s", metadata_props: ["a": "b"]'])
def test_metadata(more):
    def read(ort):
        session = ort.InferenceSession(serialized(header=f'ir_version: 9, producer_name: "p"{more}'))
        names = [name for name in dir(onnxruntime.ModelMetadata) if name[0] != "_"]
        return described(session), {name: getattr(session.get_modelmeta(), name) for name in names}

    check(read), check(read)  # the second is a hit


def test_a_forest_with_strings_and_maps():
    data = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 3]>
        g (string[n, 1] x) => (string[n] label, seq(map(string, float)) chances) {
            t = ai.onnx.ml.LabelEncoder<keys_strings = ["a", "b"], values_floats = [1.0, 2.0]>(x)
            label, p = ai.onnx.ml.TreeEnsembleClassifier<
                classlabels_strings = ["no", "yes", "maybe"], nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2],
                nodes_featureids = [0, 0, 0], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"],
                nodes_values = [1.5, 0.0, 0.0], nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
                class_treeids = [0, 0], class_nodeids = [1, 2], class_ids = [0, 2], class_weights = [1.0, 0.5]>(t)
            chances = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes", "maybe"]>(p) }""").SerializeToString()

    def run(ort, x):
        session = ort.InferenceSession(data)
        return described(session), session.run(None, {"x": x})

    for x in [["b"], ["a"]], np.array([["b"], ["?"]]), np.array([["a"]], object):  # the later ones are hits
        check(lambda ort, x=x: run(ort, x))
    check(lambda ort: run(ort, X[:, :1]), raises=True)


def test_files_that_cannot_be_loaded(tmp_path):
    unknown = serialized("(float[n] x) => (float[n] y) { y = Nope(x) }")
    unfit = serialized("(float[2] a, float[3] b) => (float[n] y) { y = Add(a, b) }")
    for source in tmp_path / "none.onnx", str(tmp_path), b"junk", serialized()[:-9], 3, unknown, unfit:
        check(lambda ort, source=source: ort.InferenceSession(source), raises=True)


@pytest.mark.parametrize("providers", [None, [("CPUExecutionProvider", {})], ["CUDAExecutionProvider"]])
def test_providers(providers):
    def ask(ort):
        session = ort.InferenceSession(serialized(), providers=providers)
        session.set_providers(["CPUExecutionProvider"]), session.disable_fallback()
        return session.get_providers(), session.get_provider_options(), session.end_profiling(), ort.get_device()

    check(ask)


def test_the_names_and_defaults_are_onnx_runtimes():
    ours = ge.onnxruntime
    assert [name for name in ours.__all__ if not hasattr(onnxruntime, name)] == ["install"]
    for name in ours.__all__:
        if members := getattr(getattr(onnxruntime, name, None), "__members__", None):
            assert {key: int(x) for key, x in members.items()} == getattr(ours, name).__members__
    for kind in "SessionOptions", "RunOptions":
        theirs, mine = getattr(onnxruntime, kind)(), getattr(ours, kind)()
        for name in dir(theirs):
            if name[0] != "_" and not callable(default := getattr(theirs, name)):
                assert str(getattr(mine, name)) == str(default)
    for name, kind in vars(onnxruntime.capi.onnxruntime_pybind11_state).items():
        if isinstance(kind, type) and issubclass(kind, Exception):
            assert issubclass(getattr(ours.capi.onnxruntime_pybind11_state, name), Exception)
    check(lambda ort: options_with(ort, misspelt=1), raises=True)
    check(lambda ort: ort.SessionOptions().get_session_config_entry("a"), raises=True)


def test_options_that_change_results_or_write_files(tmp_path):
    def run(ort, x=X):
        options = options_with(ort, optimized_model_filepath=str(path := tmp_path / f"{ort.__name__}.onnx"))
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_free_dimension_override_by_name("n", 3)
        options.add_initializer("c", _held := ort.OrtValue.ortvalue_from_numpy(np.float32([5])))
        session = ort.InferenceSession(serialized(), options)
        onnx.checker.check_model(path)
        return session.get_inputs()[0].shape, session.run(None, {"x": x, "k": K})

    def terminated(ort):
        (options := ort.RunOptions()).terminate = True
        ort.InferenceSession(serialized()).run(None, FEED, options)

    check(run)
    check(lambda ort: run(ort, X[:2]), raises=True)
    check(terminated, raises=True)


def test_a_seed_makes_random_ops_repeatable(monkeypatch):
    monkeypatch.setattr(random, "seeds", random.Seeds())
    data = serialized("(float[n, 2] x) => (float[n, 2] y) { y = RandomNormalLike(x) }")

    def draw(seed):
        ge.onnxruntime.set_seed(seed)
        return ge.onnxruntime.InferenceSession(data).run(None, {"x": X})[0].tolist()

    assert draw(1) == draw(1) != draw(2)


def test_a_sessions_thread_count_is_its_own():
    ort, x = ge.onnxruntime, np.ones((600, 600), np.float32)
    data = serialized("(float[n, m] a, float[k, m] b) => (float[n, m] y) { t = Add(a, b)  y = Exp(t) }")

    def workers_started(threads, rows):
        before = set(threading.enumerate())
        session = ort.InferenceSession(data, options_with(ort, intra_op_num_threads=threads))
        np.testing.assert_allclose(session.run(None, {"a": x, "b": x[:rows]})[0], np.exp(2 * x), 1e-6)
        return sum(thread.name[3:].isdecimal() for thread in set(threading.enumerate()) - before)

    # One row needs a variant. Sessions of one count share their threads.
    assert [workers_started(*case) for case in [(1, 600), (11, 600), (13, 1), (11, 1)]] == [0, 10, 12, 0]


def test_running_on_another_thread():
    def run(ort):
        done, got = threading.Event(), []
        session = ort.InferenceSession(serialized(), options_with(ort, intra_op_num_threads=2))
        session.run_async(None, FEED, lambda *given: (got.extend(given), done.set()), "data")
        return done.wait(30), got

    check(run)


def test_values():
    def use(ort):
        x = X.copy()
        value, fresh = ort.OrtValue.ortvalue_from_numpy(x), ort.OrtValue.ortvalue_from_shape_and_type([2], 7)
        value.update_inplace(-X)
        asked = ["shape", "data_type", "element_type", "device_name", "is_tensor", "has_value", "tensor_size_in_bytes"]
        feed = {"x": value, "k": ort.OrtValue.from_dlpack(K.copy())}
        results = ort.InferenceSession(serialized()).run_with_ort_values(["y"], feed)
        answers = [getattr(item, name)() for item in (value, fresh, *results) for name in asked]
        return x, value.data_ptr() == x.ctypes.data, answers, results[0].numpy().copy(), np.from_dlpack(value).copy()

    check(use)
    check(lambda ort: ort.OrtValue.ortvalue_from_numpy(X, "cuda"), raises=True)
    check(lambda ort: ort.OrtValue.ortvalue_from_numpy(X.copy()).update_inplace(X[:1]), raises=True)


def bound(ort, x, y):
    session = ort.InferenceSession(serialized())
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, x.dtype.type, x.shape, x.ctypes.data)
    binding.bind_cpu_input("k", K)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    return session, binding


def test_binding():
    def run(ort):
        x, y = X.copy(), np.zeros_like(X)
        session, binding = bound(ort, x, y)
        first = copy.deepcopy(binding.copy_outputs_to_cpu())
        x += 1
        session.run_with_iobinding(binding)
        return first, y, [value.numpy().copy() for value in binding.get_outputs()]

    check(run)
    check(lambda ort: bound(ort, X, X.T.copy()), raises=True)
    check(lambda ort: bound(ort, X.astype(float), X.copy()), raises=True)
    check(lambda ort: ort.InferenceSession(serialized()).io_binding().bind_cpu_input("q", X), raises=True)
    check(lambda ort: (s := ort.InferenceSession(serialized())).run_with_iobinding(s.io_binding()), raises=True)
