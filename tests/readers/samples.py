"""Sound input for each reader."""

import json

NET = """net (float[batch, 3, 4, 4] image) => (scores)
<float[2, 3, 1, 1] w = {1, -2, 3, 0.3, 0.7, -1}, float[2] v = {0.5, 2}> {
    [Conv_0] features = Conv(image, w)
    [Norm_1] normal = BatchNormalization(features, v, v, v, v)
    [Exp_2] scores = Exp(normal)
}"""
ONNX = [
    NET,
    """control (float[n, 4] x, int64 trips, bool flag) => (y, rows, z) {
        y, rows = Loop<body = step (int64 i, bool go, float[n, 4] s) => (on, next, row) {
            on = Identity(go) next = Add(s, x) row = ReduceMax<keepdims = 0>(s) }>(trips, flag, x)
        z = If<then_branch = a () => (p) { p = local.Twice<scale = 2.0>(x) },
               else_branch = b () => (q) { q = Neg(x) }>(flag)
    }
    <domain: "local", opset_import: ["": 18]>
    Twice <scale> (p) => (q) { c = Constant<value_float: float = @scale>() q = Mul(p, c) }""",
    """shapes (float[2, 6] x) => (y, top, at)
    <int64[3] shape = {2, -1, 3}, int64[3] times = {1, 2, 1}, int64[6] pads = {0, 1, 0, 0, 1, 0}, int64[1] k = {2}> {
        r = Reshape(x, shape) t = Tile(r, times) p = Pad<mode = "reflect">(t, pads)
        a, b = Split<axis = 1, num_outputs = 2>(p) parts = SplitToSequence<axis = 1>(a)
        j = ConcatFromSequence<axis = 1>(parts) s = Transpose<perm = [0, 2, 1]>(b) y = MatMul(j, s)
        top, at = TopK(y, k)
    }""",
]
GRAPH_TEXT = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "shape" value { shape { dim { size: 2 } dim { size: 4 } } } } }
node { name: "w" op: "Const" attr { key: "value" value { tensor {
       dtype: DT_FLOAT tensor_shape { dim { size: 4 } } float_val: 1 float_val: 2 } } } }
node { name: "sum" op: "AddV2" input: "x" input: "w" }
node { name: "rows" op: "Unpack" input: "sum" attr { key: "num" value { i: 2 } } }
node { name: "y" op: "Mul" input: "rows" input: "rows:1" }
"""

AIPP = """\
# The camera gives 8 by 8 pixels.
aipp_op {
    aipp_mode: static
    input_format: YUV420SP_U8
    src_image_size_w: 8
    src_image_size_h: 8
    crop: true
    load_start_pos_h: 2
    crop_size_w: 4
    crop_size_h: 2
    padding: true
    top_padding_size: 2
    csc_switch: true
    matrix_r0c0: 256
    input_bias_1: 128
    min_chn_0: 123.5
    var_reci_chn_0: 0.017
}
"""
SWITCHES = {"Switch": {"GraphFusion": {"ALL": "on", "ConvBatchnormFusionPass": "off"}, "UBFusion": {"ALL": "on"}}}
MIXLIST = {"black-list": {"to-add": ["Conv2D"], "to-remove": ["Exp"]}, "white-list": {"to-add": ["Exp"]}}
CONFIGS = [
    ("insert_op_conf", AIPP),
    ("fusion_switch_file", json.dumps(SWITCHES, indent=2)),
    ("fusion_switch_file", "ALL:on\nConvBatchnormFusionPass:off\n"),
    ("modify_mixlist", json.dumps(MIXLIST, indent=2)),
    ("keep_dtype", "Conv_0\nOpType::Exp\n"),
]
OPTIONS = [
    ("input_shape", {"image": [[1, 8], 3, 4, -1]}),
    ("dynamic_batch_size", [1, 2]),
    ("dynamic_dims", [[1], [2]]),
    ("out_nodes", ["Conv_0:0"]),
    ("output_type", {"scores": "FP16"}),
    ("input_fp16_nodes", ["image"]),
    ("insert_op_conf", [{"input_format": "RGB888_U8", "mean_chn_0": 3, "min_chn_0": 0.5, "crop": True}]),
    ("fusion_switch_file", SWITCHES),
    ("modify_mixlist", MIXLIST),
    ("keep_dtype", ["Conv_0"]),
    ("soc_version", "Ascend310P3"),
    ("external_weight", True),
]
FLAGS = [
    "--input_shape=image:1,3,4,4",
    "--input_shape=image:1~8,3,4,4",
    "--input_shape_range=image:[1~8,3,4,-1]",
    "--dynamic_batch_size=1,2,4 --input_shape=image:-1,3,4,4",
    "--dynamic_image_size=4,4;8,8 --input_shape=image:1,3,-1,-1",
    "--dynamic_dims=1;2 --input_shape=image:-1,3,4,4",
    "--out_nodes=Conv_0:0;scores",
    "--output_type=Exp_2:0:FP16",
    "--input_fp16_nodes=image",
    "--input_format=NCHW",
    "--soc_version=Ascend310P3",
    "--precision_mode=force_fp16",
    "--framework=5",
    "--external_weight=0",
    "--insert_op_conf=absent.cfg",
    "--is_input_adjust_hw_layout=false,false",
    "--model=net.onnx",
]
RUN_FLAGS = [
    "--dymShape=x:2,3;k:3",
    "--dymDims=x:2,3",
    "--dymBatch=2",
    "--dymHW=2,3",
    "--batchsize=2",
    "--input=k.npy,k.npy",
]

ROPES = [
    None,
    {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64, "beta_fast": 32.0, "beta_slow": 1},
    {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 500000},
]
GENERATION = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.9, "eos_token_id": [257, 256]}
