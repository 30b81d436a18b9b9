"""The table of flags. It is all that parsing, `atc --help` and the suggestions for a misspelt name know."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ge.device.ascend import soc
from ge.errors import ArgumentError, DTypeError, GEError, UnsupportedError
from ge.graph.names import suggestion
from ge.options import precision, values
from ge.options.aipp import aipp_blocks
from ge.options.switches import pass_switches
from ge.options.values import OptionError, choice, switch
from ge.support import limits


class Role(enum.Enum):
    """The value is the heading in `atc --help`."""

    COMMAND = "Files and modes"  # only atc takes these
    SETTING = "The conversion"  # these are checked everywhere, and only atc acts on them
    OPTION = "The model"
    HARMLESS = "Accepted, with no effect"
    REFUSED = "Not supported"


@dataclass(frozen=True)
class Flag:
    name: str
    role: Role
    form: str = ""  # what a value looks like
    help: str = ""  # for a refused flag, the remedy
    read: Callable[[Any], Any] = str
    refused: Mapping[str, str] = field(default_factory=dict)  # values that are valid but unsupported, with remedies
    code: str = "E10001"

    @property
    def is_switch(self) -> bool:
        return self.read in (switch, _any_switch)

    def parse(self, given: Any) -> Any:
        """The value of this flag, or an error that says what it should look like."""
        limits.check_nesting(given, self.name)
        spelling = given if isinstance(given, str | int) else None
        if remedy := self.refused.get(str(spelling).strip().lower()):
            raise UnsupportedError(f"{self.name}={given} is not supported", remedy)
        try:
            value = self.read(given)
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            if isinstance(error, OptionError):
                raise OptionError(f"{self.name}: {error.cause}", error.remedy, error.code) from None
            if isinstance(error, GEError) and not isinstance(error, DTypeError):
                raise
            raise OptionError(f"{self.name}={given!r:.200} is not valid", f"Write {self.form}.", self.code) from None
        if self.role is Role.REFUSED and value:
            raise UnsupportedError(f"{self.name} is not supported", self.help)
        return value


def _choice_flag(name: str, role: Role, choices: str, help: str, refused: Mapping[str, str] | None = None) -> Flag:
    return Flag(name, role, choices.replace(" ", "|"), help, choice(*choices.split()), refused or {})


def _soc_name(given: Any) -> str:
    try:
        return soc.lookup(given).name
    except ArgumentError as error:
        raise OptionError(error.cause, error.remedy) from None


_HARMLESS = """
    aicore_num atomic_clean_policy auto_tune_mode buffer_optimize compress_weight_conf core_type customize_dtypes
    debug_dir deterministic device_id dump_mode enable_compress_weight enable_scope_fusion_passes enable_small_channel
    mdl_bank_path op_bank_path op_compiler_cache_dir op_compiler_cache_mode op_debug_config
    op_debug_level op_precision_mode op_select_implmode optypelist_for_implmode save_original_model
    shape_generalized_build_mode sparsity status_check virtual_type
"""
_OTHER_FRAMEWORKS = {
    "0": "Convert the Caffe model to ONNX, and pass framework=5.",
    "1": "Export the MindSpore model as ONNX, and pass framework=5.",
}
_PLAIN_LAYOUT = "Leave it out, and keep the data in the model's own layout rather than NC1HWC0."


def _any_switch(given: Any) -> bool:
    return any(switch(item) for item in str(given).split(","))


_COMMAND, _SETTING, _OPTION, _REFUSED = Role.COMMAND, Role.SETTING, Role.OPTION, Role.REFUSED
_TABLE = (
    _choice_flag(
        "mode",
        _COMMAND,
        "0 1 3 6",
        "0 converts (the default), 1 writes a model as JSON, 3 only checks, 6 describes an .om",
        {"5": "To write an .om or a source model as JSON, use mode=1."},
    ),
    Flag("model", _COMMAND, "FILE", "The ONNX model, or the frozen TensorFlow graph", os.fspath),
    Flag("output", _COMMAND, "PATH", "Where the offline model goes; .om is appended", os.fspath),
    Flag("om", _COMMAND, "FILE", "The model that modes 1 and 6 read", os.fspath),
    Flag("json", _COMMAND, "FILE", "The file that mode 1 writes", os.fspath),
    Flag("check_report", _COMMAND, "FILE", "Which ops are supported (mode 3: check_result.json)", os.fspath),
    _choice_flag("framework", _SETTING, "3 5", "3 is TensorFlow, and 5 is ONNX", _OTHER_FRAMEWORKS),
    _choice_flag("log", _SETTING, "debug info warning error null", "What to log on standard error"),
    Flag("display_model_info", _SETTING, "0|1", "Describe the model after converting it", switch),
    _choice_flag("host_env_os", _SETTING, "linux", "Part of the file name of a dynamic-shape model"),
    _choice_flag("host_env_cpu", _SETTING, "x86_64 aarch64", "Part of the file name of a dynamic-shape model"),
    Flag("soc_version", _OPTION, "NAME", f"The chip to emulate ({soc.DEFAULT})", _soc_name),
    Flag("input_shape", _OPTION, '"x:1,3,-1;y:1~8,4"', "Input sizes; -1 or a range leaves one open", values.shapes),
    Flag("input_shape_range", _OPTION, '"x:[1~8,3,-1]"', "Likewise, with -1 from 1 up", values.shapes, code="E10048"),
    _choice_flag("input_format", _OPTION, "NCHW NHWC ND NCDHW NDHWC", "Labels the axes, and transposes nothing"),
    Flag("dynamic_batch_size", _OPTION, '"1,2,4"', "Gears for the -1 on each first axis", values.batch_gears),
    Flag("dynamic_image_size", _OPTION, '"224,224;448,448"', "Gears for a height and width of -1", values.gears),
    Flag("dynamic_dims", _OPTION, '"1,64;2,128"', "Gears, each with a size for every -1", values.gears),
    Flag("out_nodes", _OPTION, '"node:0;tensor"', "Cuts the graph at these outputs, in this order", values.names),
    Flag(
        "output_type", _OPTION, 'FP32|FP16|UINT8|INT8|"node:0:FP16"', "Casts all outputs or some", values.output_types
    ),
    Flag("input_fp16_nodes", _OPTION, '"x;y"', "Inputs that are passed as float16", values.names),
    Flag("insert_op_conf", _OPTION, "FILE", "Static AIPP: image preprocessing within the model", aipp_blocks),
    _choice_flag(
        "precision_mode",
        _OPTION,
        " ".join(precision.SPELLINGS["precision_mode"]),
        "Which ops compute in 16 bits (by default, those that do in the model)",
    ),
    _choice_flag(
        "precision_mode_v2",
        _OPTION,
        " ".join(precision.SPELLINGS["precision_mode_v2"]),
        "The same modes, by their newer names",
        dict.fromkeys(("mixed_hif8", "cube_hif8"), "There are no 8-bit floats. Use mixed_float16 or origin."),
    ),
    _choice_flag("weight_quantization", _OPTION, "none int8 int4", "Stores products' large weights in 8 or 4 bits"),
    Flag("keep_dtype", _OPTION, "FILE", "Nodes and op types that are not narrowed", precision.kept_nodes),
    Flag("modify_mixlist", _OPTION, "FILE", "Moves op types between mixed precision's lists", precision.mixlist),
    Flag("fusion_switch_file", _OPTION, "FILE", "Switches fusion passes off by name", pass_switches),
    Flag("external_weight", _OPTION, "0|1", "Stores the weights in weight/, beside the .om", switch),
    Flag("disable_reuse_memory", _OPTION, "0|1", "Gives every buffer its own place in the arena", switch),
    Flag("enable_single_stream", _OPTION, "true|false", "Keeps all tasks on one stream", switch),
    *(Flag(name, Role.HARMLESS) for name in _HARMLESS.split()),
    Flag("weight", _REFUSED, "FILE", _OTHER_FRAMEWORKS["0"]),
    Flag("singleop", _REFUSED, "FILE", "Build a graph of the one op with GraphBuilder, and compile that."),
    Flag("is_input_adjust_hw_layout", _REFUSED, "true|false", _PLAIN_LAYOUT, _any_switch),
    Flag("is_output_adjust_hw_layout", _REFUSED, "true|false", _PLAIN_LAYOUT, _any_switch),
)
FLAGS = {flag.name: flag for flag in _TABLE}


def find(name: str, also_known: Iterable[str] = ()) -> Flag:
    """The flag of this name, in which hyphens may stand for underscores."""
    if flag := FLAGS.get(str(name).replace("-", "_")):
        return flag
    options = ", ".join(flag.name for flag in _TABLE if flag.role is Role.OPTION)
    remedy = suggestion(str(name).lower(), [*FLAGS, *also_known], f"The options are {options}.")
    raise OptionError(f"there is no option {name}", remedy)


def is_unset(given: Any) -> bool:
    """Scripts pass an empty value for a flag that they do not want."""
    return given is None or (isinstance(given, str) and not given.strip())
