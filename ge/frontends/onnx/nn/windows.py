"""The attributes that place a sliding window, which convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence

from ge.errors import FormatError, ShapeError
from ge.frontends.onnx.registry import Node
from ge.graph import Dim
from ge.ops.core import Tensor, checks
from ge.ops.nn.windows import Window

WINDOW_ATTRIBUTES = {"kernel_shape": tuple, "strides": tuple, "dilations": tuple, "pads": tuple, "auto_pad": str}


def per_axis(node: Node, name: str, count: int, default: int) -> tuple[int, ...]:
    entries: tuple[int, ...] = node.get(name) or (default,) * count
    checks.length_is(name, entries, count)
    return entries


def auto_pad(node: Node) -> str:
    mode: str = node.get("auto_pad") or "NOTSET"
    checks.one_of("auto_pad", mode, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    if mode != "NOTSET" and "Conv" in node.op_type and any(node.get("pads", ())):  # ONNX Runtime's pools allow it
        raise FormatError(f"the node has pads, although its auto_pad is {mode}", "Keep only one of the two.")
    return mode


def declared_windows(node: Node, kernel: Sequence[Dim]) -> list[Window]:
    """The windows, with no padding if `auto_pad` decides that."""
    rank = len(kernel)
    strides, dilations = (per_axis(node, name, rank, 1) for name in ("strides", "dilations"))
    for step in (*strides, *dilations):
        checks.positive("a stride or a dilation", step)
    pads = per_axis(node, "pads", 2 * rank, 0) if auto_pad(node) == "NOTSET" else (0,) * (2 * rank)
    return list(map(Window, kernel, strides, dilations, pads[:rank], pads[rank:]))


def windows_over(node: Node, x: Tensor, kernel: Sequence[Dim]) -> list[Window]:
    """The windows that slide over `x`, which is [batch, channels, spatial...]."""
    checks.rank_at_least("X", x, 3)
    if len(kernel) != x.ndim - 2:
        raise ShapeError(f"the kernel has {len(kernel)} axes, but X has {x.ndim - 2} spatial ones")
    windows, mode = declared_windows(node, kernel), auto_pad(node)
    if mode.startswith("SAME"):
        windows = list(map(Window.padded_to_same, windows, x.dims[2:]))
    return [w._replace(before=w.after, after=w.before) for w in windows] if mode == "SAME_LOWER" else windows
