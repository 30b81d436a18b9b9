"""Compilation options. They have the names of `atc`'s flags, wherever they are given."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar, cast

from ge.device.ascend import soc
from ge.errors import UnsupportedError
from ge.graph import DType, Graph
from ge.graph.names import quoted
from ge.options import flags
from ge.options.aipp import Aipp
from ge.options.flags import FLAGS, Role
from ge.options.gears import GEAR_FLAGS, Gears, image_axes
from ge.options.precision import Mixlist, chosen_mode
from ge.options.spelling import Names, as_written
from ge.options.switches import PassSwitches
from ge.options.values import Axes, OptionError, Range

InputShapes = Mapping[str, tuple[int, ...]]
T = TypeVar("T")


def _open_sizes(shapes: Mapping[str, Axes]) -> dict[str, tuple[int, ...]]:
    def size(axis: int | Range) -> int:
        return axis if isinstance(axis, int) else axis.low if axis.low == axis.high else -1

    return {name: tuple(map(size, axes)) for name, axes in shapes.items()}


def parse_input_shape(given: Any, input_names: Iterable[str] = ()) -> InputShapes:
    """Shapes from a dict, or from text such as "x:1,3,224,224;mask:1,-1". A size of -1 stays symbolic."""
    return _renamed(_open_sizes(FLAGS["input_shape"].parse(given)), Names(input_names).find)


def _renamed(by_name: Mapping[str, T], rename: Callable[[str], str]) -> dict[str, T]:
    result: dict[str, T] = {}
    for name, item in by_name.items():
        new = rename(name)
        if result.setdefault(new, item) != item:
            raise OptionError(f"{quoted(new)} is named twice, with different settings", "Name it once.")
    return result


@dataclass(frozen=True)
class Options:
    input_shape: InputShapes = field(default_factory=dict)  # -1 for any size that is open or has a range
    input_ranges: Mapping[str, tuple[Range, ...]] = field(default_factory=dict)  # every axis of an input that has any
    input_format: str = "NCHW"
    gears: Gears | None = None
    out_nodes: tuple[str, ...] = ()
    output_type: Mapping[str, DType] = field(default_factory=dict)  # by output; "" stands for all the others
    input_fp16_nodes: tuple[str, ...] = ()
    insert_op_conf: tuple[Aipp, ...] = ()
    soc_version: str = soc.DEFAULT
    precision_mode: str = "origin"  # or "force_fp32", or one of `precision.NARROWINGS`
    weight_quantization: str = "none"  # or "int8", or "int4"
    keep_dtype: tuple[str, ...] = ()
    modify_mixlist: Mixlist = field(default_factory=dict)
    disabled_passes: PassSwitches = field(default_factory=PassSwitches)
    external_weight: bool = False
    disable_reuse_memory: bool = False
    enable_single_stream: bool = False

    @classmethod
    def parse(cls, given: Mapping[str, Any], also_known: tuple[str, ...] = ()) -> Options:
        """Check and read options. `also_known` are the caller's own keywords, which a misspelt name may have meant."""
        read: dict[str, Any] = {}
        for name, value in given.items():
            flag = flags.find(name, also_known)
            if flag.role is Role.COMMAND:
                raise OptionError(f"{name} is a flag of the atc command only", "To write an .om, call Model.save.")
            if not flags.is_unset(value):
                read[flag.name] = flag.parse(value)
        settings = {item.name: read[item.name] for item in fields(cls) if item.name in read}
        settings["input_shape"], settings["input_ranges"] = _shapes_and_ranges(read)
        settings["precision_mode"] = chosen_mode(read)
        settings["disabled_passes"] = read.get("fusion_switch_file", PassSwitches())
        options = cls(**settings, gears=_gears(read))
        if len(set(options.out_nodes)) < len(options.out_nodes):
            raise OptionError(
                "out_nodes names an output twice", "Name each once, in a JSON list if names hold semicolons."
            )
        if options.gears and options.input_ranges:
            raise OptionError(f"{options.gears.flag} excludes ranges of sizes", "Write -1 in input_shape instead.")
        if options.gears:
            options.gears.check(options.input_shape, options.input_format)
        return options

    @property
    def changes_interface(self) -> bool:
        """Whether a model may take or return other tensors than the graph that it is built from."""
        return any((self.input_shape, self.out_nodes, self.output_type, self.input_fp16_nodes, self.insert_op_conf))

    def with_input_names(self, rename: Callable[[str], str]) -> Options:
        return replace(
            self,
            input_shape=_renamed(self.input_shape, rename),
            input_ranges=_renamed(self.input_ranges, rename),
            input_fp16_nodes=tuple(map(rename, self.input_fp16_nodes)),
            insert_op_conf=tuple(block.renamed(rename) for block in self.insert_op_conf),
        )

    def with_node_names(self, rename: Callable[[str], str]) -> Options:
        return replace(
            self,
            out_nodes=tuple(map(rename, self.out_nodes)),
            output_type=_renamed(self.output_type, lambda name: name and rename(name)),
            keep_dtype=tuple(dict.fromkeys(map(rename, self.keep_dtype))),
        )

    def spelt_as(self, graph: Graph) -> Options:
        """These options, with each name spelt as `graph` spells it."""
        inputs = Names(value.node.name for value in graph.inputs)
        options = replace(self, input_fp16_nodes=inputs.find_all(self.input_fp16_nodes)).with_input_names(inputs.find)
        if not (self.out_nodes or self.output_type or self.keep_dtype):
            return options
        nodes = Names.of_nodes(graph)
        return replace(options, out_nodes=nodes.find_all(self.out_nodes)).with_node_names(nodes.find)

    def to_json(self) -> dict[str, Any]:
        """The options that are not at their defaults, as `parse` takes them. Files are replaced by their contents."""
        ranges = {name: [list(span) for span in spans] for name, spans in self.input_ranges.items()}
        spelt = {
            **{item.name: getattr(self, item.name) for item in fields(self) if item.type in ("str", "bool")},
            "input_shape": {name: ranges.get(name, list(shape)) for name, shape in self.input_shape.items()},
            "out_nodes": list(self.out_nodes),
            "output_type": {name: dtype.name for name, dtype in self.output_type.items()},
            "input_fp16_nodes": list(self.input_fp16_nodes),
            "keep_dtype": list(self.keep_dtype),
            "modify_mixlist": {
                name: {edit: list(types) for edit, types in edits.items()}
                for name, edits in self.modify_mixlist.items()
            },
            "insert_op_conf": [dict(block.settings) for block in self.insert_op_conf],
            "fusion_switch_file": dict(self.disabled_passes.settings),
            **({self.gears.flag: [list(gear) for gear in self.gears.values]} if self.gears else {}),
        }
        return {name: value for name, value in spelt.items() if value and value != getattr(Options, name, None)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Options:
        if unknown := [name for name in stored if name not in FLAGS]:
            raise UnsupportedError(f"it has the option {unknown[0]}, which this release lacks", "Upgrade ge.")
        # A stored model must not make its reader open other files.
        if named := [name for name in stored if FLAGS[name].form == "FILE" and isinstance(stored[name], str)]:
            raise OptionError(f"the stored option {named[0]} names a file", "Convert the model again.")
        return cls.parse(stored).with_input_names(as_written).with_node_names(as_written)

    def gear_shapes(self, gear_index: int, input_names: Sequence[str] = ()) -> dict[str, tuple[int, ...]]:
        """The shapes at one gear of the inputs in `input_shape`, as they are passed to the model."""
        if self.gears is None or not 0 <= gear_index < len(self.gears.values):
            raise OptionError(f"the model has no gear {gear_index}", "Use one of the gears that it was built with.")
        gear, columns = self.gears.values[gear_index], self.gears.columns(self.input_shape)
        shapes = {
            name: tuple(gear[columns[name, axis]] if size == -1 else size for axis, size in enumerate(shape))
            for name, shape in self.input_shape.items()
        }
        return self._as_passed(shapes, input_names)

    def least_shapes(self, input_names: Sequence[str]) -> dict[str, tuple[int, ...]]:
        """The smallest shapes, empty ones aside, in which the inputs that have ranges may be passed."""
        shapes = {name: tuple(max(low, 1) for low, _ in spans) for name, spans in self.input_ranges.items()}
        return self._as_passed(shapes, input_names)

    def greatest_shapes(self, input_names: Sequence[str]) -> dict[str, tuple[int, ...]]:
        """The largest shapes in which inputs may be passed, for those whose ranges limit every axis."""
        shapes = {name: tuple(high for _, high in spans) for name, spans in self.input_ranges.items()}
        return self._as_passed({name: shape for name, shape in shapes.items() if -1 not in shape}, input_names)

    def _as_passed(self, shapes: dict[str, tuple[int, ...]], input_names: Sequence[str]) -> dict[str, tuple[int, ...]]:
        """`shapes` as AIPP changes them. It finds an input by position: `input_names` are the model's, in order."""
        for block in self.insert_op_conf:
            if shape := shapes.get(name := block.input_name(list(input_names or shapes))):
                sizes = (shape[axis] for axis in (0, *image_axes(self.input_format)))
                shapes[name] = cast(tuple[int, ...], block.input_shape(*sizes))
        return shapes


def _shapes_and_ranges(read: Mapping[str, Any]) -> tuple[InputShapes, dict[str, tuple[Range, ...]]]:
    def spans(axes: Axes, least: int) -> tuple[Range, ...]:
        return tuple(a if isinstance(a, Range) else Range(least, -1) if a == -1 else Range(a, a) for a in axes)

    plain: Mapping[str, Axes] = read.get("input_shape", {})
    ranges = {name: spans(axes, 0) for name, axes in plain.items() if any(isinstance(a, Range) for a in axes)}
    for name, axes in read.get("input_shape_range", {}).items():
        ranges[name] = spans(axes, 1)
        sizes = _open_sizes(plain).get(name, (-1,) * len(axes))
        if len(sizes) != len(axes) or any(
            size != -1 and (size < low or 0 <= high < size)
            for size, (low, high) in zip(sizes, ranges[name], strict=True)
        ):
            cause = f"input_shape and input_shape_range disagree about input {name}"
            raise OptionError(cause, "Give its sizes in one of them.", "E10048")
    return _open_sizes({**plain, **ranges}), ranges


def _gears(read: Mapping[str, Any]) -> Gears | None:
    given = [Gears(kind, read[flag]) for kind, flag in GEAR_FLAGS.items() if flag in read]
    if len(given) > 1:
        raise OptionError(f"{given[0].flag} and {given[1].flag} exclude each other", "Give one of them.")
    return given[0] if given else None
