"""The Ascend chips that can be emulated."""

from __future__ import annotations

import fnmatch
from typing import NamedTuple

from ge.errors import ArgumentError
from ge.log import log

_GIB = 1 << 30


class Soc(NamedTuple):
    name: str
    memory_bytes: int


SOCS = (
    Soc("Ascend310", 8 * _GIB),
    Soc("Ascend310B1", 12 * _GIB),
    Soc("Ascend310B4", 4 * _GIB),
    Soc("Ascend310P3", 24 * _GIB),
    Soc("Ascend910A", 32 * _GIB),
    Soc("Ascend910B1", 64 * _GIB),
    Soc("Ascend910B2", 64 * _GIB),
    Soc("Ascend910B3", 64 * _GIB),
    Soc("Ascend910B4", 32 * _GIB),
)
DEFAULT = "Ascend910B1"

# Real chips for which no figures are known here, by the chip that stands in for them.
_RELATIVES = {
    "Ascend310B1": ("310b2",),
    "Ascend310B4": ("310b3",),
    "Ascend310P3": ("310p[1-57]", "710"),
    "Ascend910A": ("910", "910b", "910pro[ab]", "910premiuma"),
    "Ascend910B1": ("910_93[89][12]", "950"),
    "Ascend910B2": ("910b2c",),
    "Ascend910B3": ("910b4-1", "910_936[23]", "910_9372"),
}
_BY_SPELLING = {soc.name.lower(): soc for soc in SOCS}


def lookup(name: str = DEFAULT) -> Soc:
    """The chip of this name, in any case and with or without "Ascend", or else its nearest relative."""
    model = str(name).strip().lower().removeprefix("ascend")
    if soc := _BY_SPELLING.get(f"ascend{model}"):
        return soc
    for nearest, patterns in _RELATIVES.items():
        if any(fnmatch.fnmatchcase(model, pattern) for pattern in patterns):
            log.warning("%s is emulated as %s, the nearest chip whose figures are known", name, nearest)
            return lookup(nearest)
    raise ArgumentError(f"there is no SoC {name!r}", f"The choices are {', '.join(soc.name for soc in SOCS)}.")
