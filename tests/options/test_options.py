import json
import logging

import numpy as np
import pytest

import ge
from ge.device.ascend import soc
from ge.options import Options
from ge.options.flags import FLAGS, Role


def parse(**given):
    return Options.parse(given)


@pytest.mark.parametrize(
    ("text", "python"),
    [
        ({"input_shape": " a:0:1, 3 ; 0:-1;s:;"}, {"input_shape": {"a:0": (1, 3), "0": [None], "s": []}}),
        ({"input_shape": '"x:[1~32,3]"'}, {"input_shape": {"x": [(1, 32), np.int64(3)]}}),
        ({"input_shape_range": "x:[1~20,3,-1]"}, {"input_shape": {"x": [(1, 20), 3, (1, None)]}}),
        (
            {"input-shape": "x:-1", "dynamic_batch_size": "1, 2,"},
            {"input_shape": {"x": [-1]}, "dynamic_batch_size": [1, 2]},
        ),
        (
            {"input_shape": "x:-1,-1", "dynamic_dims": "1,2;3,4;"},
            {"input_shape": "x:-1,-1", "dynamic_dims": [(1, 2), [3, 4]]},
        ),
        ({"output_type": "fp16"}, {"output_type": np.float16}),
        ({"output_type": "n:0:FP32;m:1:UINT8"}, {"output_type": {"n:0": ge.DataType.DT_FLOAT, "m:1": "uint8"}}),
        ({"out_nodes": "a:0;b", "input_fp16_nodes": ""}, {"out_nodes": ["a:0", "b"]}),
        (
            {"external_weight": "1", "enable_single_stream": "True"},
            {"external_weight": True, "enable_single_stream": 1},
        ),
        ({"precision_mode": "must_keep_origin_dtype", "framework": "5", "log": "info"}, {}),
        ({"precision_mode": "FORCE_FP16"}, {"precision_mode_v2": "fp16"}),
        ({"precision_mode": "allow_mix_precision"}, {"precision_mode_v2": "mixed_float16"}),
        ({"keep_dtype": [" a", "optype :: Pow", " a"]}, {"keep_dtype": ("a", "OpType::Pow")}),
        ({"modify_mixlist": {"Black-List": {"to-add": ["A"]}}}, {"modify_mixlist": {"black-list": {"to-add": ("A",)}}}),
        ({"precision_mode_v2": "origin", "is_input_adjust_hw_layout": "false,false", "weight": ""}, {"framework": 5}),
    ],
)
def test_text_and_python_values_agree_and_survive_json(text, python):
    options = Options.parse(text)
    assert options == Options.parse(python)
    assert Options.from_json(json.loads(json.dumps(options.to_json()))) == options


def test_what_the_text_means():
    options = parse(input_shape="a:0:1,2~8,-1;b:4~4")
    assert options.input_shape == {"a:0": (1, -1, -1), "b": (4,)}
    assert options.input_ranges["a:0"] == ((1, 1), (2, 8), (0, -1))
    assert (Options().soc_version, Options().precision_mode, Options().to_json()) == ("Ascend910B1", "origin", {})


@pytest.mark.parametrize(
    ("given", "second"),
    [
        ({"input_shape": "a:-1,3;b:2;c:-1", "dynamic_batch_size": "1,8"}, {"a": (8, 3), "b": (2,), "c": (8,)}),
        ({"input_shape": "a:1,-1,-1,3", "dynamic_image_size": "2,2;4,6", "input_format": "NHWC"}, {"a": (1, 4, 6, 3)}),
        ({"input_shape": "a:-1,-1;b:2,-1", "dynamic_dims": "1,2,3;4,5,6"}, {"a": (4, 5), "b": (2, 6)}),
        (
            {"input_shape": "a:-1,3,4,6", "dynamic_batch_size": "1,8", "insert_op_conf": {"input_format": "RGB888_U8"}},
            {"a": (8, 4, 6, 3)},
        ),
    ],
)
def test_gear_shapes(given, second):
    assert Options.parse(given).gear_shapes(1) == second


def test_harmless_flags_change_nothing():
    assert Options.parse({flag.name: "1" for flag in FLAGS.values() if flag.role is Role.HARMLESS}) == Options()


@pytest.mark.parametrize(
    ("given", "code", "message"),
    [
        ({"input_shpae": "x:1"}, "E10001", "Did you mean input_shape"),
        ({"output": "net"}, "E10001", "Model.save"),
        *(({"input_shape": bad}, "E10001", "x:1,3") for bad in ("x", "x:1,,2", "x:-2", "x:1.5", 7, {"x": 3}, {1: [2]})),
        ({"input_shape": "x:1;x:2"}, "E10001", "two shapes"),
        *(({"input_shape": bad}, "E10048", "not a range") for bad in ("x:8~2", "x:1~", "x:1~2~3")),
        ({"input_shape": "x:9", "input_shape_range": "x:[1~8]"}, "E10048", "disagree"),
        ({"input_shape": "x:-1", "dynamic_batch_size": "4"}, "E10035", "1 gear"),
        ({"input_shape": "x:-1", "dynamic_batch_size": range(1, 102)}, "E10036", "101 gear"),
        ({"input_shape": "x:-1", "dynamic_batch_size": "2,2"}, "E10001", "twice"),
        ({"input_shape": "x:-1", "dynamic_batch_size": "0,2"}, "E10001", "not valid"),
        ({"input_shape": "x:1,-1", "dynamic_batch_size": "1,2"}, "E10001", "first size"),
        ({"input_shape": "x:1~2", "dynamic_batch_size": "1,2"}, "E10001", "excludes ranges"),
        ({"input_shape": "x:1,-1,-1,3", "dynamic_image_size": "1,2;3,4"}, "E10001", "in NCHW"),
        ({"input_shape": "x:-1,-1", "dynamic_dims": "1,2;3"}, "E10001", "gear 3, but input_shape leaves 2"),
        ({"dynamic_dims": "1;2"}, "E10001", "needs a -1"),
        ({"dynamic_dims": "1;2", "dynamic_batch_size": "1,2"}, "E10001", "exclude each other"),
        ({"precision_mode": "force_fp32", "precision_mode_v2": "origin"}, "E10001", "exclude each other"),
        ({"output_type": "FP12"}, "E10001", "FP16"),
        ({"output_type": complex}, "E10001", "FP16"),
        ({"external_weight": 2}, "E10001", "0|1"),
        ({"insert_op_conf": 3}, "E10001", "FILE"),
        ({"soc_version": "Ascend999"}, "E10001", "Ascend310, Ascend310B1"),
    ],
)
def test_bad_values_carry_a_code(given, code, message):
    with pytest.raises(ge.GEError) as caught:
        Options.parse(given)
    assert message in str(caught.value)
    assert caught.value.code == code


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("framework", 0, "Caffe"),
        ("framework", "1", "MindSpore"),
        ("weight", "net.caffemodel", "Caffe"),
        ("singleop", "ops.json", "GraphBuilder"),
        ("is_output_adjust_hw_layout", "false,true", "NC1HWC0"),
        ("precision_mode_v2", "MIXED_HIF8", "mixed_float16"),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(name, value, remedy):
    with pytest.raises(NotImplementedError, match=f"(?s){name}.* is not supported.*{remedy}"):
        ge.jit(abs, **{name: value})


def test_every_real_soc_spelling_finds_a_chip(caplog):
    assert soc.lookup("ascend310p3")[:2] == ("Ascend310P3", 24 * 2**30)
    assert not caplog.records
    spellings = (
        "310B2 310B3 310P1 310P2 310P4 310P5 310P7 710 910 910B 910ProA 910ProB 910PremiumA 910B2C 910B4-1 950 "
        "910_9362 910_9363 910_9372 910_9381 910_9382 910_9391 910_9392"
    )
    relatives = spellings.split()
    with caplog.at_level(logging.WARNING, "ge"):
        found = {name: soc.lookup(f"Ascend{name}").name for name in relatives}
    assert len(caplog.records) == len(relatives)
    assert (found["710"], found["910"], found["910B2C"]) == ("Ascend310P3", "Ascend910A", "Ascend910B2")
