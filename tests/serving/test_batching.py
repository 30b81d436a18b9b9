import ml_dtypes
import numpy as np
import pytest

import ge
from ge import errors
from ge.serving.batching import Batcher, NoBatchError
from ge.serving.ray_data import Predictor, check_rows, worker_settings
from tests.serving.models import built, check_embedded, embed_inputs, embedder


def noting_runs(model):
    """The shape of the first input of each run."""
    runs, run = [], model.run_graph
    model.run_graph = lambda inputs: (runs.append(inputs[0].shape), run(inputs))[1]
    return runs


def test_requests_of_one_shape_share_a_run():
    runs = noting_runs(model := embedder())
    requests = [embed_inputs(k, *size) for k, size in enumerate([(2, 3), (1, 4), (3, 3), (0, 3), (2, 4)])]
    for outputs, inputs in zip(Batcher(model).run_merged(requests), requests, strict=True):
        check_embedded(outputs, inputs)
    assert runs == [(5, 3), (3, 4)]


def test_a_wrong_request_fails_alone():
    runs = noting_runs(model := embedder())
    requests = [embed_inputs(k) for k in range(11)]
    requests[2][0][1, 1] = 50
    requests[8][0] = requests[8][0].astype(np.int32)
    # Joined, these two would fit each other.
    requests[9][1], requests[10][1] = np.ones(1, np.float32), np.ones(3, np.float32)
    wrong = {2: errors.BoundsError, 8: errors.DTypeError, 9: errors.ShapeError, 10: errors.ShapeError}
    for number, answer in enumerate(Batcher(model).run_merged(requests)):
        if number in wrong:
            assert isinstance(answer, wrong[number])
        else:
            check_embedded(answer, requests[number])
    assert runs.count((8, 3)) == 2  # the four after the wrong one stayed together


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"input_shape": "x0:4,3"}, [4, 4, 4]),
        ({"input_shape": "x0:2~4,3"}, [4, 4, 2]),
        ({"input_shape": "x0:-1,3", "dynamic_batch_size": "2,8"}, [8, 1]),
    ],
)
def test_rows_are_cut_and_padded_to_what_the_model_takes(options, sizes):
    runs = noting_runs(model := built(lambda x: x + 1, ["n", 3], **options))
    x = np.arange(27, dtype=np.float32).reshape(9, 3)
    np.testing.assert_array_equal(Batcher(model).run([x])[0], x + 1, strict=True)
    assert [rows for rows, _ in runs] == sizes


@pytest.mark.parametrize(
    ("function", "shapes", "reason"),
    [
        (lambda x: x.sum(), [["n"]], "output y is a scalar"),
        (lambda x: x.T, [["n", 3]], "output y starts with the size 3"),
        (lambda x, table: x, [["n", 3], ["m", 3]], "input x1 starts with the size m"),
        (lambda x: x, [["n", "n"]], "more than its first axis"),
        (lambda x: x[:, x[0] > 0], [["n", 3]], "depends on data"),
        (lambda x: x - x.mean(axis=0), [["n", 3]], "ReduceMean_0 works across the rows"),
        (lambda x: x[::-1], [["n"]], "by a row's position"),
        (lambda x: x + np.float32([1, 2, 3, 4]), [[4]], "differs from row to row"),
    ],
)
def test_a_first_axis_that_is_no_batch(function, shapes, reason):
    with pytest.raises(NoBatchError, match=reason):
        check_rows(built(function, *shapes), 64)


def test_batches_of_different_names_that_must_be_equal():
    assert check_rows(built(lambda a, b: a + b, [-1, 3], [-1, 3]), 64)


def test_rows_that_affect_each_other_never_share_a_run():
    model, x = built(lambda x: x / x.max(), ["n", 2]), np.float32([[1, 2], [2, 8], [4, 1]])
    assert not check_rows(model, 1)
    np.testing.assert_array_equal(Predictor(model)({"x0": x})["y"], x / x.max(1, keepdims=True))
    for (y,), part in zip(Batcher(model).run_merged([[x[:1]], [x[1:]]]), (x[:1], x[1:]), strict=True):
        np.testing.assert_array_equal(y, part / part.max())


def test_rows_that_nothing_is_proved_of_run_alone(caplog):
    model = built(lambda x: ge.cond(x.max() > 2, lambda y: -y, lambda y: y, x), [2, 1])
    assert not check_rows(model, 64) and "each row runs alone" in caplog.text
    assert Predictor(model)({"x0": np.float32([[1], [3], [2]])})["y"].tolist() == [[1], [-3], [2]]


@pytest.mark.parametrize(
    "function",
    [lambda x: x * 2 if x.shape[0] < 3 else x, lambda x: x * 2 if x.shape[1] == 2 else x * x.max()],
)
def test_a_proof_does_not_cover_the_graphs_for_other_sizes(function):
    model = ge.jit(function, dynamic={"x": {0: "batch", 1: "n"}}).compile(np.ones((2, 2), np.float32))
    batcher, x = Batcher(model), np.arange(12, dtype=np.float32).reshape(4, 3)
    assert batcher.dependence() is None
    for (y,), part in zip(batcher.run_merged([[x[:2]], [x[2:]]]), (x[:2], x[2:]), strict=True):
        np.testing.assert_array_equal(y, function(part))
    np.testing.assert_array_equal(batcher.run([x])[0], [function(row[None])[0] for row in x])


def test_columns():
    ids, scale = embed_inputs(0)
    batch = Predictor(embedder())({"scale": scale, "name": np.array(["a", "b"]), "ids": ids})
    assert list(batch) == ["name", "total", "vectors"] and batch["name"].tolist() == ["a", "b"]
    check_embedded([batch["total"], batch["vectors"]], [ids, scale])


def test_a_ragged_column():
    rows = [embed_inputs(k, 1, length) for k, length in enumerate([2, 5, 2])]
    ids, scale = np.array([ids[0] for ids, _ in rows], object), np.concatenate([scale for _, scale in rows])
    batch = Predictor(embedder())({"ids": ids, "scale": scale})
    for total, vectors, inputs in zip(batch["total"], batch["vectors"], rows, strict=True):
        check_embedded([total[None], vectors[None]], inputs)


def test_bfloat16_travels_as_float32():
    x = np.float32([[1.5], [-2]])
    batch = Predictor(built(lambda x: -x, ["n", 1], dtype=ml_dtypes.bfloat16))({"x0": x})
    np.testing.assert_array_equal(batch["y"], -x, strict=True)


def test_wrong_columns():
    predictor, (ids, scale) = Predictor(embedder()), embed_inputs(0)
    for batch, message in [
        ({"ids": ids}, "no column for the input scale, but has ids"),
        ({"ids": ids, "scale": scale, "total": scale}, "output total would replace a column"),
        ({"ids": ids, "scale": scale.astype(float)}, "Cast it to float32"),
        ({"ids": np.array([ids[0], None], object), "scale": scale}, "input ids"),
    ]:
        with pytest.raises(errors.GEError, match=message):
            predictor(batch)


@pytest.mark.parametrize(("num_cpus", "threads"), [(0.25, "1"), (2.5, "2"), (4, "4")])
def test_a_workers_threads_follow_its_cpus(num_cpus, threads):
    settings = worker_settings(8, num_cpus, None, {"runtime_env": {"env_vars": {"A": "b"}}})
    assert settings["num_cpus"] == num_cpus
    assert settings["runtime_env"] == {"env_vars": {"A": "b", "GE_NUM_THREADS": threads}}


@pytest.mark.parametrize("numbers", [(0, 1, 1), (8, -1, 1), (8, float("nan"), 1), (8, 1, 0), ("8", 1, 1)])
def test_wrong_settings(numbers):
    with pytest.raises(errors.ArgumentError):
        worker_settings(*numbers, {})
