"""Static AIPP as ordinary ops: from the bytes of an image to the tensor that a network takes.

Each channel is a plane of [batch, height, width] until the last step, so that no step depends on a layout.
"""

from __future__ import annotations

import numpy as np

from ge.errors import DTypeError, ShapeError
from ge.graph import Dim, Shape, Symbol, TensorType, dtypes
from ge.ops.arrays.elementwise import Add, ClipByValue, Mul, RightShift, Sub
from ge.ops.arrays.graph_ops import Cast
from ge.ops.arrays.mathematics import Round
from ge.ops.arrays.padding import PadV3
from ge.ops.arrays.shape import BroadcastTo, Pack, Reshape
from ge.ops.arrays.slicing import Slice
from ge.ops.core import Tensor, as_tensor, guards
from ge.options.aipp import Aipp
from ge.options.gears import image_axes

_VIDEO_TO_RGB = ((298, 0, 409), (298, -100, -208), (298, 516, 0))
_VIDEO_BIAS = (16, 128, 128)


class Preprocessor:
    """What one `aipp_op` block does for the network's input `name`."""

    def __init__(self, block: Aipp, name: str, network: TensorType, input_format: str) -> None:
        self.block, self.name, self.axes = block, name, image_axes(input_format)
        self.channel_axis = 3 if input_format == "NHWC" else 1
        self._check(network, input_format)

    def _check(self, network: TensorType, input_format: str) -> None:
        block = self.block
        subject = f"{block.place}: input {self.name} is {network}"
        if network.dtype == dtypes.BOOL:
            raise DTypeError(f"{subject}, which cannot hold an image", "Point related_input_rank at the image.")
        # A network of one channel gets the first, which is the brightness unless it is still red.
        counts = (1,) if block["input_format"] == "YUV400_U8" else (3, 1) if self._has_luma() else (3,)
        channels = network.shape[self.channel_axis] if len(network.shape) == 4 else 0
        if isinstance(channels, int) and channels not in counts:
            raise ShapeError(
                f"{subject}, but {block['input_format']} gives a 4-D tensor of {counts[0]} channel(s)",
                f"Check related_input_rank, and the option input_format, which is {input_format}.",
            )
        if block["csc_switch"] and not block.format.is_yuv and not any(k.startswith("matrix") for k in block.settings):
            raise ShapeError(f"{block.place}: csc_switch on RGB input needs a matrix", "Set matrix_r0c0 and the rest.")

    def _has_luma(self) -> bool:
        return self.block.format.is_yuv or self.block["csc_switch"]

    def decided_sizes(self, shape: Shape) -> dict[str, Dim]:
        """What becomes of the network's open sizes: a number, or an expression in the open sizes of the image."""
        block = self.block
        decided: dict[str, Dim] = {}
        if isinstance(channels := shape[self.channel_axis], Symbol):
            decided[channels.name] = 1 if block["input_format"] == "YUV400_U8" else 3
        for letter, axis, border in zip("hw", self.axes, block.borders, strict=True):
            if not isinstance(size := shape[axis], Symbol):
                continue
            source, start, cropped = block[f"src_image_size_{letter}"], *block.crop(letter)
            half_rows = block.format.half_rows if letter == "h" else 2
            if cropped or source:
                decided[size.name] = (cropped or source - start) + sum(border)
            elif sum(border) or half_rows != 2:
                stored = self._stored_size(letter)
                decided[size.name] = (stored // 3 * 2 if half_rows == 3 else stored // (half_rows // 2)) + sum(border)
        return decided

    def _stored_size(self, letter: str) -> Symbol:
        return Symbol(f"{'rows' if letter == 'h' else 'columns'}({self.name})")

    def input_type(self, network: TensorType) -> TensorType:
        """The image that the model takes in the place of `network`, whose sizes have been decided."""
        batch, rows, columns, depth = self.block.input_shape(network.shape[0], *(network.shape[a] for a in self.axes))
        if any(isinstance(size, int) and size < 1 for size in (rows, columns)):
            raise ShapeError(f"{self.block.place}: the padding leaves no image in {network}", "Pad it less.")
        rows = rows if isinstance(rows, int | Symbol) else self._stored_size("h")
        return TensorType(dtypes.U8, (batch, rows, columns, depth))

    def __call__(self, image: Tensor, network: TensorType) -> Tensor:
        block = self.block
        sizes = [network.shape[axis] for axis in self.axes]
        planes = self._cropped(self._planes(image, *block.source_size(*sizes)), sizes)
        if block["rbuv_swap_switch"] and len(planes) == 3:
            planes = [planes[k] for k in ((0, 2, 1) if block.format.is_yuv else (2, 1, 0))]
        if block["csc_switch"] and len(planes) == 3:
            planes = self._converted(planes)
        planes = planes[:1] if network.shape[self.channel_axis] == 1 else planes
        planes = [self._normalised(plane, k, network.dtype) for k, plane in enumerate(planes)]
        result = Pack(planes, axis=self.channel_axis)
        if any(map(sum, block.borders)):
            borders = dict(zip(self.axes, block.borders, strict=True))
            paddings = [amount for axis in range(4) for amount in borders.get(axis, (0, 0))]
            result = PadV3(result, paddings, as_tensor(np.array(block["padding_value"], result.dtype)))
        if network.dtype in dtypes.INTEGERS:
            result = ClipByValue(Round(result), *map(float, dtypes.limits(network.dtype)))
        return result if result.dtype == network.dtype else Cast(result, dst_type=network.dtype)

    def _planes(self, image: Tensor, height: Dim, width: Dim) -> list[Tensor]:
        """R, G and B, or Y, U and V, all at full size."""
        batch, rows, _, depth = image.dims
        kind, half_rows = self.block["input_format"], self.block.format.half_rows
        chroma_rows = height // 2 if half_rows == 3 else height
        if half_rows > 2 or kind == "YUYV_U8":
            cause = f"{self.block.place}: {kind} cannot be {height} high and {width} wide"
            remedy = "Its pixels share their colour in pairs, so make the size even."
            guards.require_equal(width % 2, 0, cause, remedy)
            guards.require_equal(height % 2 if half_rows == 3 else 0, 0, cause, remedy)
            guards.require_equal(rows, height + (chroma_rows if half_rows > 2 else 0), cause, remedy)

        def channel(x: Tensor, index: int) -> Tensor:
            return Reshape(_slice(x, (0, 0, 0, index), (*x.dims[:3], 1)), x.dims[:3])

        if kind == "YUYV_U8":
            luma, chroma = channel(image, 0), channel(image, 1)
        elif half_rows > 2:
            luma = Reshape(_slice(image, (0, 0, 0, 0), (batch, height, width, 1)), (batch, height, width))
            chroma = _slice(image, (0, height, 0, 0), (batch, chroma_rows, width, 1))
        else:
            first = int(depth == 4 and not self.block["ax_swap_switch"])  # the spare byte leads, unless swapped
            return [channel(image, first + k) for k in range(1 if depth == 1 else 3)]
        pairs = Reshape(chroma, (batch, chroma_rows, width // 2, 2))
        return [luma, *(_repeated(channel(pairs, k), 2 if half_rows == 3 else 1, height, width) for k in range(2))]

    def _cropped(self, planes: list[Tensor], sizes: list[Dim]) -> list[Tensor]:
        block, (batch, *source) = self.block, planes[0].dims
        starts, extents = [], []
        for letter, word, whole, size, border in zip("hw", ("high", "wide"), source, sizes, block.borders, strict=True):
            start, cropped = block.crop(letter)
            extent = cropped or (size - sum(border) if block["crop"] else whole)
            guards.require_equal(
                extent + sum(border),
                size,
                f"{block.place}: the result is {extent + sum(border)} {word}, but input {self.name} is {size}",
                "Make the image, its crop and its padding fit the model.",
            )
            cause = f"{block.place}: a crop of {extent} from {start} does not fit an image that is {whole} {word}"
            remedy = f"Check src_image_size_{letter}, load_start_pos_{letter} and crop_size_{letter}."
            guards.require_at_most(start + extent, whole, cause, remedy)
            guards.require_at_most(0, extent, cause, remedy)
            starts.append(start)
            extents.append(extent)
        return [_slice(plane, (0, *starts), (batch, *extents)) for plane in planes]

    def _converted(self, planes: list[Tensor]) -> list[Tensor]:
        """The colour matrix, in fixed point with 8 fractional bits, rounded to the nearest."""
        block, from_yuv = self.block, self.block.format.is_yuv
        planes = [Cast(plane, dst_type=dtypes.I32) for plane in planes]
        before = [block.settings.get(f"input_bias_{j}", bias) * from_yuv for j, bias in enumerate(_VIDEO_BIAS)]
        results = []
        for i, default in enumerate(_VIDEO_TO_RGB):
            row = [block.settings.get(f"matrix_r{i}c{j}", default[j] * from_yuv) for j in range(3)]
            total = 128 + (0 if from_yuv else 256 * block[f"output_bias_{i}"]) - int(np.dot(row, before))
            for plane, weight in zip(planes, row, strict=True):
                total = Add(Mul(plane, weight), total)
            results.append(ClipByValue(RightShift(total, 8), 0, 255))
        return results

    def _normalised(self, plane: Tensor, channel: int, dtype: dtypes.DType) -> Tensor:
        mean, least, scale = (self.block[f"{stem}_chn_{channel}"] for stem in ("mean", "min", "var_reci"))
        wide = Cast(plane, dst_type=dtypes.F64 if dtype == dtypes.F64 else dtypes.F32)
        return Mul(Sub(wide, float(mean + least)), float(scale))


def _slice(x: Tensor, offsets: Shape, shape: Shape) -> Tensor:
    return x if shape == x.dims else Slice(x, offsets, shape)


def _repeated(plane: Tensor, times_down: int, height: Dim, width: Dim) -> Tensor:
    """A plane of chroma, each sample repeated for the pixels that share it."""
    batch, rows, columns = plane.dims
    spaced = Reshape(plane, (batch, rows, 1, columns, 1))
    spread = BroadcastTo(spaced, (batch, rows, times_down, columns, 2))
    return Reshape(spread, (batch, height, width))
