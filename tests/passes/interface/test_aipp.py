"""Compiled AIPP against the formulas, written out here pixel by pixel."""

import itertools

import numpy as np
import pytest

import ge
from ge.es_api import GraphBuilder
from ge.ops.core.interpreter import interpret
from ge.options import Options
from ge.passes.interface import adapting

RNG = np.random.default_rng(0)
JPEG = np.array([[256, 0, 359], [256, -88, -183], [256, 454, 0]])
VIDEO = np.array([[298, 0, 409], [298, -100, -208], [298, 516, 0]])
TO_YUV = np.array([[77, 150, 29], [-43, -85, 128], [128, -107, -21]])


def keys(stem, values):
    return {f"{stem}_{k}": value for k, value in enumerate(values)}


def matrix_keys(matrix):
    return {f"matrix_r{i}c{j}": int(value) for (i, j), value in np.ndenumerate(matrix)}


def identity(*shapes, dtype=np.float32):
    builder = GraphBuilder("net")
    return builder.build([builder.create_input(name=f"x{k}", dtype=dtype, shape=s) for k, s in enumerate(shapes)])


def image(*shape):
    return RNG.integers(0, 256, shape, dtype=np.uint8)


def pixels(data, kind, height, width):
    """[batch, height, width, 3], read from the flat bytes of each image."""
    result = np.zeros((len(data), height, width, 3))
    for (n, flat), y, x in itertools.product(enumerate(data.reshape(len(data), -1)), range(height), range(width)):
        at = y * width + x
        pair = height * width + (y // 2 if kind == "YUV420SP_U8" else y) * width + x - x % 2
        result[n, y, x] = flat[
            {
                "RGB888_U8": [3 * at, 3 * at + 1, 3 * at + 2],
                "YUYV_U8": [2 * at, 2 * (at - x % 2) + 1, 2 * (at - x % 2) + 3],
                "YUV420SP_U8": [at, pair, pair + 1],
                "YUV422SP_U8": [at, pair, pair + 1],
            }.get(kind, [4 * at + 1, 4 * at + 2, 4 * at + 3])
        ]
    return result


def colours(p, matrix, before=(0, 0, 0), after=(0, 0, 0)):
    return np.clip(np.floor((p - before) @ matrix.T / 256 + after + 0.5), 0, 255)


def nchw(p):
    return p.transpose(0, 3, 1, 2)


def interpreted(graph, inputs, **options):
    return interpret(adapting.apply(graph, Options.parse(options)), inputs)


def test_every_step_in_order_with_a_symbolic_batch():
    mean, least, scale = (104, 117, 123), (0.5, 0.25, -1.0), (0.0171, 0.0175, 0.0174)
    settings = {
        **{"input_format": "YUV420SP_U8", "src_image_size_h": 10, "src_image_size_w": 12},
        **{"crop": True, "load_start_pos_h": 1, "load_start_pos_w": 3, "crop_size_h": 5, "crop_size_w": 7},
        **{"rbuv_swap_switch": True, "csc_switch": True, **matrix_keys(JPEG), **keys("input_bias", (0, 128, 128))},
        **{**keys("mean_chn", mean), **keys("min_chn", least), **keys("var_reci_chn", scale)},
        **{"padding": True, "top_padding_size": 1, "left_padding_size": 2, "right_padding_size": 3, "padding_value": 7},
    }
    model = ge.compile(identity(["batch", 3, 6, 12]), insert_op_conf=settings)
    assert model.inputs == [("x0", np.uint8, ("batch", 15, 12, 1))]
    for batch in (1, 3):
        data = image(batch, 15, 12, 1)
        rgb = colours(pixels(data, "YUV420SP_U8", 10, 12)[:, 1:6, 3:10, [0, 2, 1]], JPEG, (0, 128, 128))
        expected = np.pad((rgb - mean - least) * scale, [(0, 0), (1, 0), (2, 3), (0, 0)], constant_values=7)
        np.testing.assert_allclose(model.run([data])[0], nchw(expected), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("RGB888_U8", (4, 6, 3)),
        ("XRGB8888_U8", (4, 6, 4)),
        ("ARGB8888_U8", (4, 6, 4)),
        ("AYUV444_U8", (4, 6, 4)),
        ("YUV420SP_U8", (6, 6, 1)),
        ("YUV422SP_U8", (8, 6, 1)),
        ("YUYV_U8", (4, 6, 2)),
    ],
)
@pytest.mark.parametrize("network", [[2, 3, 4, 6], [-1, -1, -1, -1]])
def test_formats_are_unpacked_at_the_networks_size(kind, shape, network):
    data = image(2, *shape)
    (result,) = interpreted(identity(network), [data], insert_op_conf={"input_format": kind})
    np.testing.assert_array_equal(result, nchw(pixels(data, kind, 4, 6)))


@pytest.mark.parametrize(
    ("settings", "formula"),
    [
        ({"rbuv_swap_switch": True}, lambda p: p[..., ::-1]),
        ({"crop": False, "load_start_pos_w": 2, "padding": False, "top_padding_size": 2}, lambda p: p),
        ({"csc_switch": False, **matrix_keys(TO_YUV)}, lambda p: p),
        (
            {"csc_switch": True, **matrix_keys(TO_YUV), **keys("output_bias", (0, 128, 128)), "input_bias_0": 16},
            lambda p: colours(p, TO_YUV, after=(0, 128, 128)),
        ),
        ({"rbuv_swap_switch": True, "mean_chn_0": 9}, lambda p: p[..., ::-1] - (9, 0, 0)),
    ],
)
def test_rgb_into_a_channels_last_network(settings, formula):
    data = image(1, 4, 5, 3)
    options = {"input_format": "NHWC", "insert_op_conf": {"input_format": "RGB888_U8", **settings}}
    np.testing.assert_array_equal(interpreted(identity([1, 4, 5, 3]), [data], **options)[0], formula(data * 1.0))


def test_the_default_matrix_is_for_video():
    data = image(1, 6, 4, 1)
    settings = {"input_format": "YUV420SP_U8", "csc_switch": True}
    expected = colours(pixels(data, "YUV420SP_U8", 4, 4), VIDEO, (16, 128, 128))
    np.testing.assert_array_equal(
        interpreted(identity([1, 3, 4, 4]), [data], insert_op_conf=settings)[0], nchw(expected)
    )


def test_each_block_feeds_its_own_input():
    blocks = [
        {"input_format": "YUV400_U8", "related_input_rank": 2, "mean_chn_0": 100},
        {"input_format": "XRGB8888_U8", "related_input_name": "x0", "ax_swap_switch": True, "crop": True}
        | {"src_image_size_w": 5, "load_start_pos_w": 2},
    ]
    inputs = [image(1, 2, 5, 4), np.ones(2, np.float16), image(1, 3, 3, 1)]
    graph = identity([1, 3, 2, 2], [2], [1, 1, 3, 3], dtype=np.float16)
    rgb, other, grey = interpreted(graph, inputs, insert_op_conf=blocks)
    np.testing.assert_array_equal(rgb, nchw(inputs[0][:, :, 2:4, :3]).astype(np.float16), strict=True)
    np.testing.assert_array_equal(other, inputs[1])
    np.testing.assert_array_equal(grey, nchw(inputs[2] - 100.0))


def test_an_integer_network_gets_saturated_values():
    data = image(1, 8, 8, 3)
    settings = {"input_format": "RGB888_U8", "mean_chn_0": 200}
    (result,) = interpreted(identity([1, 3, 8, 8], dtype=np.int8), [data], insert_op_conf=settings)
    np.testing.assert_array_equal(result, nchw(np.clip(data - np.array([200, 0, 0]), -128, 127)))


def test_image_gears_with_yuv():
    options = {"input_shape": "x0:1,3,-1,-1", "dynamic_image_size": "2,4;6,2"}
    model = ge.compile(identity([1, 3, -1, -1]), insert_op_conf={"input_format": "YUV420SP_U8"}, **options)
    for gear, (height, width) in enumerate([(2, 4), (6, 2)]):
        data = image(*model.options.gear_shapes(gear)["x0"])
        assert data.size == height * width * 3 // 2
        np.testing.assert_array_equal(model.run([data])[0], nchw(pixels(data, "YUV420SP_U8", height, width)))
    for shape in [(1, 4, 4, 1), (1, 3, 3, 1)]:
        with pytest.raises(ge.GEError, match="the graph needs"):
            model.run([image(*shape)])
    with pytest.raises(ge.GEError, match="fixed at 2"):
        fixed = {"input_format": "YUV420SP_U8", "src_image_size_h": 2}
        ge.compile(identity([1, 3, -1, -1]), insert_op_conf=fixed, **options)


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ([1, 3, 4, 4], {"src_image_size_w": 6}, "the result is 6 wide, but input x0 is 4"),
        ([1, 3, 4, 4], {"crop": True, "src_image_size_h": 6, "load_start_pos_h": 3}, "a crop of 4 from 3"),
        ([1, 3, 4, 4], {"padding": True, "left_padding_size": 4}, "leaves no image"),
        ([1, 3, 4, 4], {"related_input_rank": 1}, "no input 1"),
        ([1, 3, 4, 4], {"csc_switch": True}, "needs a matrix"),
        ([1, 4, 4, 3], {}, "input_format, which is NCHW"),
        ([1, 1, 4, 4], {}, "3 channel"),
        ([3, 4], {}, "4-D"),
        ([1, 3, "side", "side"], {"input_format": "YUV420SP_U8"}, "shares an open size"),
        ([1, 3, 5, 4], {"input_format": "YUV420SP_U8"}, "make the size even"),
    ],
)
def test_settings_that_do_not_fit_the_network(shape, settings, message):
    with pytest.raises(ge.GEError, match=message):
        ge.compile(identity(shape), insert_op_conf={"input_format": "RGB888_U8", **settings})
