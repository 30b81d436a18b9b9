"""Gears: the few sets of sizes that a model with open sizes may be run at."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ge.options.values import OptionError

GEAR_FLAGS = {"batch": "dynamic_batch_size", "image": "dynamic_image_size", "dims": "dynamic_dims"}
_FEWEST, _MOST = 2, 100


def image_axes(input_format: str) -> tuple[int, int]:
    """Where the height and the width are."""
    return (1, 2) if input_format == "NHWC" else (2, 3)


class Gears(NamedTuple):
    kind: str  # "batch", "image" or "dims"
    values: tuple[tuple[int, ...], ...]

    @property
    def flag(self) -> str:
        return GEAR_FLAGS[self.kind]

    def columns(self, input_shape: Mapping[str, tuple[int, ...]]) -> dict[tuple[str, int], int]:
        """For each open axis of each input, which of a gear's sizes fills it."""
        columns: dict[tuple[str, int], int] = {}
        for name, shape in input_shape.items():
            first = len(columns) if self.kind == "dims" else 0
            axes = [axis for axis, size in enumerate(shape) if size == -1]
            columns.update({(name, axis): column for column, axis in enumerate(axes, first)})
        return columns

    def check(self, input_shape: Mapping[str, tuple[int, ...]], input_format: str) -> None:
        if not _FEWEST <= len(self.values) <= _MOST:
            code = "E10035" if len(self.values) < _FEWEST else "E10036"
            remedy = f"Give {_FEWEST} to {_MOST}. For a single shape, input_shape is enough."
            raise OptionError(f"{self.flag} has {len(self.values)} gear(s)", remedy, code)
        if repeated := [gear for gear in self.values if self.values.count(gear) > 1]:
            raise OptionError(f"{self.flag} has the gear {_text(repeated[0])} twice", "Give each gear once.")
        columns = self.columns(input_shape)
        if not columns:
            raise OptionError(f"{self.flag} needs a -1 in input_shape", "Write -1 for each size that the gears fill.")
        for name in dict.fromkeys(name for name, _ in columns):
            self._check_open_axes(name, input_shape[name], input_format)
        width = max(columns.values()) + 1
        if misfits := [gear for gear in self.values if len(gear) != width]:
            raise OptionError(
                f"{self.flag} has the gear {_text(misfits[0])}, but input_shape leaves {width} size(s) to fill",
                "Separate the sizes of a gear with commas, and the gears with semicolons.",
            )

    def _check_open_axes(self, name: str, shape: tuple[int, ...], input_format: str) -> None:
        axes = tuple(axis for axis, size in enumerate(shape) if size == -1)
        if self.kind == "batch" and axes != (0,):
            allowed = "the first size of an input"
        elif self.kind == "image" and (len(shape) != 4 or axes != image_axes(input_format)):
            allowed = f"the height and the width of a 4-D input in {input_format}"
        else:
            return
        raise OptionError(
            f"{self.flag} fills {allowed}, but input_shape has {name}:{_text(shape)}",
            "Put -1 there and nowhere else, or use dynamic_dims.",
        )


def _text(sizes: tuple[int, ...]) -> str:
    return ",".join(map(str, sizes))
