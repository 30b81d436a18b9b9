from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import acl
import ge
from ge import offline_compile
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from tests.acl.scripts import Net, address, dataset_of, download, fails, ok, upload

pytestmark = pytest.mark.usefixtures("context")
GEAR_INPUT = "ascend_mbatch_shape_data"


def sample(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def check_add(net):
    x, y = sample(2, 2, 3)
    net.feed(x, y)
    ok(net.execute())
    assert np.array_equal(net.result(0), x + y)
    assert np.array_equal(net.result(1), x < y)


def gears_of(net):
    count = ok(acl.mdl.get_input_dynamic_gear_count(net.desc, -1))
    return (
        ok(acl.mdl.get_dynamic_batch(net.desc))["batch"],
        ok(acl.mdl.get_dynamic_hw(net.desc, -1))["hw"],
        ok(acl.mdl.get_input_dynamic_dims(net.desc, -1, count)),
    )


def described_dims(dataset, index):
    desc = acl.mdl.get_dataset_tensor_desc(dataset, index)
    return [ok(acl.get_tensor_desc_dim_v2(desc, axis)) for axis in range(acl.get_tensor_desc_num_dims(desc))]


def test_a_static_model(add_om):
    net = Net.load(add_om)
    assert (net.input_sizes, net.output_sizes) == ([24, 24], [24, 6])
    assert ok(acl.mdl.get_input_dims(net.desc, 1)) == {"name": "y", "dimCount": 2, "dims": [2, 3]}
    assert (acl.mdl.get_input_name_by_index(net.desc, 0), acl.mdl.get_input_data_type(net.desc, 0)) == ("x", 0)
    assert (acl.mdl.get_input_format(net.desc, 0), acl.mdl.get_output_format(net.desc, 0)) == (2, 2)
    name = acl.mdl.get_output_name_by_index(net.desc, 1)
    assert name.split(":")[1:] == ["0", "less"]
    assert ok(acl.mdl.get_output_dims(net.desc, 1)) == {"name": name, "dimCount": 2, "dims": [2, 3]}
    assert [ok(acl.mdl.get_output_index_by_name(net.desc, given)) for given in (name, "less", "sum")] == [1, 1, 0]
    fails(acl.mdl.get_input_index_by_name(net.desc, GEAR_INPUT), 100000, "Its inputs are x, y")
    fails(acl.mdl.get_output_dims(net.desc, 2), 100000, "no output 2")
    assert gears_of(net) == ([], [], [])
    fails(acl.mdl.set_dynamic_batch_size(net.id, net.inputs, 1, 1), 100019, "no gears")
    check_add(net)
    ok(acl.mdl.unload(net.id))
    fails(net.execute(), 145003, "loaded model")
    fails(acl.mdl.unload(net.id), 145003, "destroyed")


def test_load_from_mem_copies(add_om):
    contents = np.fromfile(add_om, np.uint8)
    pointer = upload(contents)
    model_id = ok(acl.mdl.load_from_mem(pointer, contents.size))
    fails(acl.mdl.load_from_mem(pointer, contents.size // 2), 100013, "the model in memory")
    ok(acl.rt.memset(pointer, contents.size, 0, contents.size))
    ok(acl.rt.free(pointer))
    check_add(Net(model_id))


@pytest.mark.parametrize("call", ["load_from_file", "bundle_load_from_file", "query_size"])
def test_bad_files(call, add_om, tmp_path):
    load, path = getattr(acl.mdl, call), tmp_path / "bad.om"
    fails(load(str(path)), 145002, "bad.om")
    for contents in (b"", b"not a model" * 99, Path(add_om).read_bytes()[:-9]):
        path.write_bytes(contents)
        fails(load(str(path)), 100013, "bad.om")


def test_bad_datasets(add_om):
    net = Net.load(add_om)
    fails(acl.mdl.execute(net.id, dataset_of([24]), net.outputs), 100017, "2 inputs (x, y)")
    fails(acl.mdl.execute(net.id, net.inputs, dataset_of([24] * 3)), 100018, "2 outputs")
    fails(acl.mdl.execute(net.id, dataset_of([24, 23]), net.outputs), 100017, "input 1 (y) needs 24 bytes")
    fails(acl.mdl.execute(net.id, net.inputs, dataset_of([24, 5])), 100018, "needs 6 bytes")
    fails(acl.mdl.execute(net.id, net.desc, net.outputs), 100000, "a model description, where a dataset")
    buffer = acl.mdl.get_dataset_buffer(net.inputs, 0)
    ok(acl.update_data_buffer(buffer, 0, 24))
    fails(net.execute(), 100000, "input 0 (x) is a null pointer")
    ok(acl.update_data_buffer(buffer, ok(acl.rt.malloc(8, 0)), 24))
    fails(net.execute(), 107000, "past the end")
    ok(acl.update_data_buffer(buffer, ok(acl.rt.malloc(99, 0)) + 1, 98))
    assert (acl.get_data_buffer_size(buffer), acl.mdl.get_dataset_num_buffers(net.inputs)) == (98, 2)
    check_add(net)
    ok(acl.destroy_data_buffer(buffer))
    fails(net.execute(), 100000, "was destroyed")


def test_an_index_fault_surfaces_once_at_synchronisation(save, stream):
    net = Net.load(save(lambda x, at: x[at], {"x": [4], "at": ([2], np.int64)}))
    net.feed(sample(4), np.int64([1, 77]))
    fails(net.execute(), 507011, "77")
    ok(acl.mdl.execute_async(net.id, net.inputs, net.outputs, stream))
    fails(acl.rt.synchronize_stream(stream), 507011, "77")
    net.feed(sample(4), np.int64([3, 1]))
    ok(acl.mdl.execute_async(net.id, net.inputs, net.outputs, stream))
    ok(acl.rt.synchronize_stream(stream))
    assert np.array_equal(net.result(), sample(4)[[3, 1]])


def test_a_model_takes_device_memory(save):
    path = save(lambda x: (x @ sample(64, 64)) @ sample(64, 32), {"x": [8, 64]})
    workspace, weights = ok(acl.mdl.query_size(path))
    assert workspace >= 8 * 64 * 4 and weights >= 64 * 96 * 4
    free, _ = ok(acl.rt.get_mem_info(1))
    model_id = ok(acl.mdl.load_from_file(path))
    assert ok(acl.rt.get_mem_info(1))[0] == free - workspace - weights
    ok(acl.mdl.unload(model_id))
    filler = ok(acl.rt.malloc(free - weights, 0))
    fails(acl.mdl.load_from_file(path), 207001, "out of device memory")
    ok(acl.rt.free(filler))
    assert ok(acl.rt.get_mem_info(1))[0] == free


def test_a_dynamic_workspace_is_charged_as_it_grows(save):
    path = save(lambda x: (x @ sample(4, 256)) @ sample(256, 4), {"x": [-1, 4]})
    net, model = Net.load(path), ge.load(path)
    free, _ = ok(acl.rt.get_mem_info(1))

    def run(rows):
        net.describe(0, (rows, 4))
        return net.execute()

    for rows, largest in [(16, 16), (64, 64), (32, 64)]:
        ok(run(rows))
        left, _ = ok(acl.rt.get_mem_info(1))
        assert free - left == model.report({"x": [largest, 4]})["workspace_bytes"] >= largest * 256 * 4
    filler = ok(acl.rt.malloc(left, 0))
    fails(run(128), 207001, "out of device memory")
    ok(run(64))
    ok(acl.rt.free(filler))
    ok(acl.mdl.unload(net.id))
    assert ok(acl.rt.get_mem_info(1))[0] == free + ok(acl.mdl.query_size(path))[1]


def test_threads_share_a_model(add_om, context):
    model_id = ok(acl.mdl.load_from_file(add_om))

    def work(number):
        ok(acl.rt.set_context(context))
        net = Net(model_id)
        for step in range(30):
            net.feed(np.full((2, 3), number, np.float32), np.full((2, 3), step, np.float32))
            ok(net.execute())
            assert (net.result() == number + step).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(0, 400, 100)))


def test_batch_gears(save, stream):
    net = Net.load(save(lambda x: x * 2.0, {"x": [-1, 3]}, input_shape="x:-1,3", dynamic_batch_size="1,4,2"))
    index = ok(acl.mdl.get_input_index_by_name(net.desc, GEAR_INPUT))
    assert (index, net.input_sizes, net.output_sizes) == (1, [48, 8], [48])
    assert gears_of(net) == ([1, 4, 2], [], [])
    assert ok(acl.mdl.get_input_dims(net.desc, 0))["dims"] == [-1, 3]
    x = sample(4, 3)
    net.feed(x)
    ok(net.execute())
    assert np.array_equal(net.result(), x * 2)
    runs = {batch: dataset_of([48]) for batch in (1, 4, 2)}
    for batch, outputs in runs.items():
        ok(acl.mdl.set_dynamic_batch_size(net.id, net.inputs, index, batch))
        assert ok(acl.mdl.get_cur_output_dims(net.desc, 0))["dims"] == [batch, 3]
        ok(acl.mdl.execute_async(net.id, net.inputs, outputs, stream))
    ok(acl.rt.synchronize_stream(stream))
    for batch, outputs in runs.items():
        assert np.array_equal(download(address(outputs, 0), (4, 3), "f4"), x * 2 * (np.arange(4) < batch)[:, None])
    fails(acl.mdl.set_dynamic_batch_size(net.id, net.inputs, index, 3), 145013, "[1], [4], [2]")
    fails(acl.mdl.set_dynamic_batch_size(net.id, net.inputs, 0, 2), 100000, "is input 1")
    fails(acl.mdl.set_dynamic_hw_size(net.id, net.inputs, index, 2, 2), 100019, "no image gears")
    fails(acl.mdl.execute(net.id, dataset_of([48]), net.outputs), 100017, GEAR_INPUT)
    net.feed(x, np.int64([3]))
    fails(net.execute(), 145013, "no gear")


def test_image_gears(save):
    options = {"input_shape": "x:1,2,-1,-1", "dynamic_image_size": "2,9;4,3"}
    net = Net.load(save(lambda x: x.max(axis=3), {"x": [1, 2, -1, -1]}, **options))
    assert gears_of(net) == ([], [[2, 9], [4, 3]], [])
    assert (net.input_sizes[0], net.output_sizes, acl.mdl.get_input_format(net.desc, 0)) == (144, [32], 0)
    for height, width in [(4, 3), (2, 9)]:
        net.feed(x := sample(1, 2, height, width))
        ok(acl.mdl.set_dynamic_hw_size(net.id, net.inputs, 1, height, width))
        ok(net.execute())
        assert np.array_equal(net.result(), x.max(axis=3))
    fails(acl.mdl.set_dynamic_hw_size(net.id, net.inputs, 1, 3, 4), 145013, "[3, 4]")


def test_dims_gears(save):
    options = {"input_shape": "x:-1,2;y:-1", "dynamic_dims": "1,5;3,2", "input_format": "ND"}
    net = Net.load(save(lambda x, y: x[:, :, None] * y, {"x": [-1, 2], "y": [-1]}, **options))
    *others, gears = gears_of(net)
    assert others == [[], []]
    assert gears == [{"name": "", "dimCount": 3, "dims": dims} for dims in ([1, 2, 5], [3, 2, 2])]
    assert (net.input_sizes[:2], net.output_sizes) == ([24, 20], [48])
    for gear in gears:
        net.feed(x := sample(*gear["dims"][:2]), y := sample(gear["dims"][2]))
        ok(acl.mdl.set_input_dynamic_dims(net.id, net.inputs, 2, gear))
        ok(net.execute())
        assert np.array_equal(net.result(), x[:, :, None] * y)
    fails(acl.mdl.set_input_dynamic_dims(net.id, net.inputs, 2, {"dimCount": 2, "dims": [1, 5]}), 145013, "[1, 2, 5]")
    fails(acl.mdl.set_input_dynamic_dims(net.id, net.inputs, 2, [1, 2, 5]), 100000, "must be a dict")


@pytest.mark.parametrize("rows", [(1, 5), (5, 1)])
def test_a_gear_that_broadcasts_has_its_own_output_sizes(save, rows):
    options = {"input_shape": "x:-1,4;y:-1,4", "dynamic_dims": [(3, 3), rows], "input_format": "ND"}
    net = Net.load(save(lambda x, y: x + y, {"x": [-1, 4], "y": [-1, 4]}, **options))
    assert net.output_sizes == [5 * 4 * 4]
    x, y = (sample(count, 4) for count in rows)
    net.feed(x, y)
    ok(acl.mdl.set_input_dynamic_dims(net.id, net.inputs, 2, {"dims": [*x.shape, *y.shape]}))
    ok(net.execute())
    assert np.array_equal(net.result(), x + y)


def test_dynamic_shapes_within_a_range(save):
    net = Net.load(save(lambda x: [x + 1.0, x.max()], {"x": [-1, 3]}, input_shape="x:2~8,3"))
    assert (net.input_sizes, net.output_sizes) == ([8 * 3 * 4], [0, 4])
    fails(net.execute(), 145021, "set_dataset_tensor_desc")
    for rows in (8, 2):
        net.feed(x := sample(rows, 3))
        net.describe(0, x.shape)
        ok(net.execute())
        assert described_dims(net.outputs, 0) == [rows, 3]
        assert acl.get_tensor_desc_size(acl.mdl.get_dataset_tensor_desc(net.outputs, 0)) == x.nbytes
        assert np.array_equal(net.result(0), x + 1) and net.result(1) == x.max()
    for shape, cause in [([9, 3], "9"), ([1, 3], "1"), ([2, 4], "[2, 4]"), ([6], "[6]"), ([-1, 3], "[-1, 3]")]:
        net.describe(0, shape)
        fails(net.execute(), 145021, cause)
    net.describe(0, [2, 3], np.int32)
    fails(net.execute(), 100017, "DT_INT32")


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"input_shape": "x:1~2,1,3~6,4"}, [192, 48]),  # y has the sizes that x has
        ({"input_shape": "x:1~2,1,3~6,4;y:1~2,1~5"}, [160, 40]),
        ({"input_shape_range": "x:[1~2,1,3~6,4]"}, [192, 48]),
        ({"input_shape": "x:1~2,1,3~-1,4"}, [0, 0]),
        ({"input_shape": "x:1~2,1,-1,4"}, [0, 0]),
    ],
)
def test_an_input_with_a_range_has_its_largest_size(save, options, sizes):
    net = Net.load(save(lambda x, y: [-x, -y], {"x": ["n", 1, "t", 4], "y": ["n", "t"]}, **options))
    assert net.input_sizes == sizes


def test_a_range_of_images_is_sized_as_aipp_takes_them(save):
    aipp = {"aipp_mode": "static", "input_format": "YUV420SP_U8"}
    path = save(lambda x: -x, {"x": [1, 3, "h", "w"]}, input_shape="x:1,3,2~8,2~10", insert_op_conf=aipp)
    assert Net.load(path).input_sizes == [8 * 10 * 3 // 2]


def test_a_model_takes_host_memory_only_on_a_board(add_om, stream, monkeypatch):
    net, x = Net.load(add_om), sample(2, 3)
    for dataset, pointer in [(net.outputs, ok(acl.rt.malloc_host(24))), (net.inputs, x.ctypes.data)]:
        ok(acl.update_data_buffer(acl.mdl.get_dataset_buffer(dataset, 0), pointer, 24))
        fails(net.execute(), 107000, f"{pointer:#x}, in host memory")
        fails(acl.mdl.execute_async(net.id, net.inputs, net.outputs, stream), 107000, "in host memory")
    monkeypatch.setenv("GE_RUN_MODE", "device")
    ok(net.execute())
    assert np.array_equal(net.result(), x)


def test_an_output_whose_size_depends_on_data(save):
    net = Net.load(save(lambda x: es.NonZero(x), {"x": [5]}), capacity=24)
    assert net.output_sizes == [0]
    for x in np.float32([[0, 1, 0, 2, 3], [0] * 5]):
        net.feed(x)
        ok(net.execute())
        assert np.prod(described_dims(net.outputs, 0)) == np.count_nonzero(x)
        assert np.array_equal(net.result().ravel(), np.flatnonzero(x))
    net.feed(np.ones(5, np.float32))
    fails(net.execute(), 100018, "needs 40 bytes")


def test_a_bundle(tmp_path, add_om):
    def member(factor):
        builder = GraphBuilder()
        return offline_compile.GraphWithOptions(builder.build(builder.create_input(shape=[3]) * sample(3) * factor))

    path, free = str(tmp_path / "both.om"), ok(acl.rt.get_mem_info(1))
    offline_compile.bundle_save_model(path, offline_compile.bundle_build_model([member(2.0), member(4.0)]))
    ok(acl.mdl.bundle_unload(ok(acl.mdl.bundle_load_from_file(path))))
    assert ok(acl.rt.get_mem_info(1)) == free
    bundle = ok(acl.mdl.bundle_load_from_file(path))
    assert ok(acl.mdl.bundle_get_model_num(bundle)) == 2
    for index, factor in enumerate((2, 4)):
        net = Net(ok(acl.mdl.bundle_get_model_id(bundle, index)))
        net.feed(np.ones(3, np.float32))
        ok(net.execute())
        assert np.array_equal(net.result(), sample(3) * factor)
    fails(acl.mdl.bundle_get_model_id(bundle, 2), 100000, "no model 2")
    fails(acl.mdl.unload(net.id), 100000, "bundle_unload")
    fails(acl.mdl.load_from_file(path), 100013, "is a bundle")
    fails(acl.mdl.bundle_load_from_file(add_om), 100013, "not a bundle")
    ok(acl.mdl.bundle_unload(bundle))
    fails(net.execute(), 145003, "destroyed")


@pytest.mark.parametrize("offset", [0, 64, 1024, 1028])
def test_an_output_may_overlap_an_input_or_be_unaligned(save, offset):
    net, x = Net.load(save(lambda x: x[::-1] + 1.0, {"x": [256]})), sample(256)
    block = upload(np.concatenate([x, np.zeros(300, np.float32)]))
    for dataset, pointer in ((net.inputs, block), (net.outputs, block + offset)):
        ok(acl.update_data_buffer(acl.mdl.get_dataset_buffer(dataset, 0), pointer, x.nbytes))
    ok(net.execute())
    assert np.array_equal(net.result(), x[::-1] + 1)
