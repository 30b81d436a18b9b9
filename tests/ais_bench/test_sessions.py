import numpy as np
import pytest

import aclruntime
import ge
from ais_bench.infer.interface import InferSession, MemorySummary
from tests.acl.conftest import add_om, save  # noqa: F401

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def add(add_om):  # noqa: F811
    return InferSession(device_id=0, model_path=add_om, debug=False)


@pytest.fixture(scope="module")
def doubling(save):  # noqa: F811
    return lambda shape, **options: InferSession(0, save(lambda x: x * 2.0, {"x": shape}, **options))


def test_a_static_model_and_its_times(add):
    x, _ = add.get_inputs()
    assert (x.name, x.datatype, x.format, x.shape, x.size, x.realsize) == ("x", 0, 2, [2, 3], 24, 24)
    assert [(y.datatype, y.size) for y in add.get_outputs()] == [(aclruntime.dtype.float32, 24), (12, 6)]
    MemorySummary.reset()
    add.set_loop_count(3)
    total, less = add.infer([X, X[::-1]])
    add.infer([X, X])
    assert np.array_equal(total, X + X[::-1]) and np.array_equal(less, X[::-1] > X)
    assert len(add.sumary().exec_time_list) == 6
    assert len(MemorySummary.get_H2D_time_list()) == len(MemorySummary.get_D2H_time_list()) == 4
    add.reset_sumaryinfo()
    assert add.sumary().exec_time_list == []
    add.finalize()
    with pytest.raises(RuntimeError, match="finalised"):
        add.infer([X, X])


def test_a_feed_is_its_bytes(add, caplog):
    for feed in (X.ravel(), X.astype(">f4"), X.view(np.int32), X.view(np.uint8)):
        assert np.array_equal(add.infer([feed, X])[0], X + X)
    assert caplog.messages == ["input x is float32, so the bytes of its int32 feed are read as that"]


@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        ([X], "takes 2 inputs, not 1"),
        (X, "not this ndarray"),
        ([X, X.tolist()], "input y cannot be this list"),
        ([X, X.astype(float)], r"needs 24 bytes for float32 \[2, 3\], but float64 \[2, 3\] has 48"),
    ],
)
def test_bad_feeds(add, feeds, cause):
    with pytest.raises(RuntimeError, match=cause):
        add.infer(feeds)


def test_bad_sessions(add_om, monkeypatch):  # noqa: F811
    monkeypatch.delenv("GE_DEVICE_COUNT", raising=False)
    for arguments, cause in [
        ((1, add_om), "GE_DEVICE_COUNT=2"),
        (("0", add_om), "must be an integer"),
        ((0, "absent.om"), "cannot read absent.om"),
        ((0, add_om, "absent.json"), "absent.json"),
        ((0, add_om, None, False, 0), "at least 1"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            InferSession(*arguments)


def test_tensors_stay_on_their_device(add, add_om, monkeypatch):  # noqa: F811
    monkeypatch.setenv("GE_DEVICE_COUNT", "2")
    total, _ = add.run([X, aclruntime.Tensor(X)])
    with pytest.raises(RuntimeError, match="to_host"):
        np.array(total)
    assert np.array_equal(add.run([total, total], out_array=True)[0], 4 * X)
    other = aclruntime.InferenceSession(add_om, 1, aclruntime.session_options())
    with pytest.raises(RuntimeError, match="input x is on device 0"):
        other.run(["sum"], [total, total])
    total.to_device(1)
    less, again = other.run([y.name for y in other.get_outputs()][::-1], [X, total])
    less.to_host(), again.to_host()
    assert np.array_equal(np.array(less), X > 0) and np.array_equal(np.array(again), 3 * X)


def test_open_sizes_and_the_room_for_outputs(doubling):
    session = doubling([-1, 3], input_shape="x:1~4,3")
    assert session.get_inputs()[0][3:] == ([-1, 3], 48, 0)
    with pytest.raises(RuntimeError, match="dymshape"):
        session.infer([X])
    for rows, room in [(1, 12), (2, [24])]:
        assert np.array_equal(session.infer([X[:rows]], "dymshape", room)[0], 2 * X[:rows])
        assert session.get_inputs()[0].realsize == session.get_outputs()[0].realsize == rows * 12
    assert np.array_equal(session.infer([X.ravel()])[0], 2 * X)
    for feed, room, cause in [(X, 23, "24 bytes, but room for only 23"), (X, [9, 9], "sizes given"), (X.T, 99, "3")]:
        with pytest.raises(RuntimeError, match=cause):
            session.infer([feed], "dymshape", room)
    session.set_dynamic_shape("x:5,3")
    with pytest.raises(RuntimeError, match="1 to 4"):
        session.infer([np.zeros((5, 3), np.float32)])


def test_gears(doubling):
    batches = doubling([-1, 3], input_shape="x:-1,3", dynamic_batch_size="2,1")
    assert [(x.name, x.size, x.realsize) for x in batches.get_inputs()] == [("x", 24, 24)]
    batches.set_dynamic_batchsize(1)
    assert np.array_equal(batches.infer([X[1]], "dymbatch")[0], 2 * X[1:])
    batches.set_staticbatch()
    assert np.array_equal(batches.infer([X])[0], 2 * X)

    images = doubling([1, 1, -1, -1], input_shape="x:1,1,-1,-1", dynamic_image_size="2,3;3,2;1,6")
    for w, h, shape in [(3, 2, (2, 3)), (2, 3, (3, 2)), (6, 1, (1, 6)), (1, 6, (1, 6))]:
        images.set_dynamic_hw(w, h)
        assert images.infer([X])[0].shape[2:] == shape

    dims = doubling([-1, -1], input_shape="x:-1,-1", dynamic_dims="2,3;3,2", input_format="ND")
    assert np.array_equal(dims.infer([X.T], "dymdims")[0], 2 * X.T)
    dims.set_dynamic_dims("x:2,3")
    assert dims.infer([X.T])[0].shape == (2, 3)
    with pytest.raises(RuntimeError, match=r"no gear x:1,3\n.*2,3; 3,2"):
        dims.infer([X[:1]], "dymdims")


def test_scalars_and_donated_feeds(tmp_path):
    ge.jit(lambda x, k: x + k, donate_argnums=0).compile(X, np.float32([1])).save(tmp_path / "m.om")
    feed = X.copy()
    assert np.array_equal(InferSession(0, tmp_path / "m.om", loop=3).infer([feed, np.float32(5)], "dymshape")[0], X + 5)
    assert np.array_equal(feed, X)


@pytest.mark.models
def test_pytorch_tensors(add):
    import torch

    feed = torch.tensor(X.T, requires_grad=True).T
    assert np.array_equal(add.infer([feed, feed])[0], X + X)
