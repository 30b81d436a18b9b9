import json

import pytest

import ge
from ge.options import Options

AIPP = """\
# 归一化
aipp_op {
    aipp_mode: static
    input_format: RGB888_U8  # packed
    rbuv_swap_switch: true
    var_reci_chn_0: 0.5
}
aipp_op {
    related_input_rank: 1
    input_format: YUV400_U8
}
"""
BLOCKS = [
    {"aipp_mode": "static", "input_format": "RGB888_U8", "rbuv_swap_switch": True, "var_reci_chn_0": 0.5},
    {"related_input_rank": 1, "input_format": "YUV400_U8"},
]
SWITCHES = {"Switch": {"GraphFusion": {"ALL": "off", "Kept": "on"}, "UBFusion": {"ALL": "on"}}}

SAVED_AS = {
    "plain": str.encode,
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "gbk": lambda text: text.encode("gbk"),
    "upper case": lambda text: text.upper().encode(),
    "odd spaces": lambda text: text.replace(": ", "\t:\xa0").replace("\n", " \n\n").encode(),
    "wide colons": lambda text: text.replace(":", "\N{FULLWIDTH COLON}").encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(option, contents):
        path = tmp_path / "模型 配置.cfg"
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        options = Options.parse({option: path})
        path.unlink()
        stored = json.dumps(options.to_json())
        assert tmp_path.name not in stored
        assert Options.from_json(json.loads(stored)) == options
        return options

    return read


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_files_as_users_save_them(read, save):
    assert [block.settings for block in read("insert_op_conf", save(AIPP)).insert_op_conf] == BLOCKS
    for text in (json.dumps(SWITCHES, indent=1), "# 融合\nALL: off\nKept: on # why\n"):
        passes = read("fusion_switch_file", save(text)).disabled_passes
        assert passes.enables("Kept")
        assert not passes.enables("ConvBatchnormFusionPass")


def test_the_other_spellings_of_protobuf_text(read):
    text = """aipp_op: { aipp_mode: "static", input_format:RGB888_U8; rbuv_swap_switch :1 var_reci_chn_0: 5e-1f },
        aipp_op
        < related_input_rank: 1 input_format: 'YUV400_U8' >"""
    assert [block.settings for block in read("insert_op_conf", text).insert_op_conf] == BLOCKS


def test_passes_are_on_unless_a_graph_switch_says_otherwise(read):
    passes = read("fusion_switch_file", '{"Switch": {"UBFusion": {"ALL": "off", "Unknown": "off",}}}').disabled_passes
    assert passes.enables("ConvBatchnormFusionPass")
    assert not passes.enables("Unknown")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rbuv_swap_switch", "rbuv_swap", "(?s)line 5: AIPP has no key rbuv_swap.*Did you mean rbuv_swap_switch"),
        ("static", "dynamic", "line 3: aipp_mode: dynamic is not supported"),
        ("rbuv_swap_switch", "resize", "line 5: resize: true is not supported"),
        ("RGB888_U8", "RAW12", "(?s)line 4: input_format cannot be RAW12.*YUV420SP_U8"),
        ("0.5", "0,5", "line 6: expected a key or }, but found '5'"),
        ("0.5", "1/255", "line 6: var_reci_chn_0 cannot be 1/255"),
        ("0.5", "nan", "line 6: var_reci_chn_0 cannot be nan"),
        ("0.5", "", "line 7: expected the value of var_reci_chn_0"),
        ("var_reci_chn_0", "mean_chn_0", "(?s)line 6: mean_chn_0 cannot be 0.5.*an integer"),
        ("var_reci_chn_0: 0.5", "rbuv_swap_switch: false", "line 6: rbuv_swap_switch is false, but was True"),
        ("aipp_mode:", "aipp_mode", "line 3: expected a colon"),
        ("    input_format: YUV400_U8\n", "", "line 8: the aipp_op has no input_format"),
        ("YUV400_U8\n}", "YUV400_U8", "found the end of the file"),
        (AIPP, "", "expected aipp_op"),
    ],
)
def test_a_bad_aipp_file_is_reported_by_line(read, old, new, message):
    with pytest.raises(ge.GEError, match=message):
        read("insert_op_conf", AIPP.replace(old, new))


@pytest.mark.parametrize(
    ("text", "message"), [("A:on\nB:of\n", "line 2: 'B'"), ("A", "line 1"), ('{\n"A":\n}', "line 3")]
)
def test_a_bad_switch_file_is_reported_by_line(read, text, message):
    with pytest.raises(ge.GEError, match=message):
        read("fusion_switch_file", text)


def test_files_that_cannot_be_read(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"AIPP file .* does not exist"):
        Options.parse({"insert_op_conf": tmp_path / "absent.cfg"})
    with pytest.raises(ge.GEError, match="cannot be read"):
        Options.parse({"fusion_switch_file": tmp_path})
    with pytest.raises(ge.GEError, match="names a file"):
        Options.from_json({"insert_op_conf": str(tmp_path / "absent.cfg")})
