"""The Ascend chips that can be emulated."""

from __future__ import annotations

import fnmatch
from typing import NamedTuple

from ge.errors import ArgumentError
from ge.support.log import log

_KIB, _MIB, _GIB = 1 << 10, 1 << 20, 1 << 30


class Core(NamedTuple):
    """The buffers of one AI Core, in bytes."""

    l1: int  # holds the cube's operands
    l0c: int  # holds the cube's float32 sums
    unified: int  # holds the vector unit's operands
    drain: int  # bytes that leave L0C in a cycle
    is_split: bool = False  # whether cube and vector units are separate cores, which can run different tasks
    retiles_on_load: bool = False  # whether it cuts plain matrices into the cube's tiles as it loads them
    has_fixpipe: bool = False  # whether the cube's results can leave without passing through the vector unit
    has_flash_attention: bool = False
    has_bfloat16: bool = False


class Calibration(NamedTuple):
    """The constants that no data sheet gives. `python -m bench.ascend` fits them to published timings."""

    startup_us: float  # of each run: handing it to the chip, and learning that it has ended
    launch_us: float  # of each task
    # The shares of their peak rates that the units and the paths sustain.
    cube: float
    vector: float
    l2: float
    memory: float


class Interval(NamedTuple):
    """The factors that take an estimate to its low and its high figure. `python -m bench.ascend` finds them."""

    low: float
    high: float


class Soc(NamedTuple):
    name: str
    memory_bytes: int
    cube_cores: int
    vector_cores: int
    mhz: int
    memory_gb_per_s: float
    l2_bytes: int
    l2_gb_per_s: float
    core: Core
    calibration: Calibration
    interval: Interval | None = None  # if its constants were fitted to, and checked against, whole networks

    @property
    def usable_l2_bytes(self) -> int:
        """Assumed: a real cache starts to evict before it is full, unlike the ideal one that is simulated."""
        return self.l2_bytes * 3 // 4


# Sources, which docs/device.md spells out: cores, buffers and L2 sizes are from mindspore-ai/akg (910B buffers from
# tile-ai/tilelang-ascend); clocks, bandwidths and path widths from Ascend/msopprof and Ascend/mskpp; memory from
# Huawei's product guides and Project-HAMi/ascend-device-plugin. The 310's and 910A's clocks follow from peak rates.
# Assumed, for want of a source: the 310B's buffers, vector core and L2; the drain of 310 and 910A; and outside the
# 910B, an L2 that gives each core 128 bytes a cycle, the width of the path into its unified buffer.
# Which chips have a fixpipe or flash attention is assumed too.
_CORE_310 = Core(1024 * _KIB, 256 * _KIB, 248 * _KIB, 512)
_CORE = Core(1024 * _KIB, 256 * _KIB, 256 * _KIB, 512)
_CORE_310B = _CORE._replace(has_fixpipe=True)
_CORE_910B = Core(512 * _KIB, 128 * _KIB, 192 * _KIB, 128)._replace(
    is_split=True, retiles_on_load=True, has_fixpipe=True, has_flash_attention=True, has_bfloat16=True
)

_FIT_310 = Calibration(startup_us=43, launch_us=4.5, cube=1.0, vector=0.46, l2=0.95, memory=1.0)
_FIT_310B = Calibration(startup_us=37, launch_us=2.9, cube=1.0, vector=0.59, l2=0.87, memory=1.0)
_FIT_310P = Calibration(startup_us=37, launch_us=3.4, cube=1.0, vector=0.58, l2=0.65, memory=1.0)
_FIT_910B = Calibration(startup_us=29, launch_us=3.4, cube=1.0, vector=0.51, l2=1.0, memory=0.77)

SOCS = (
    Soc("Ascend310", 8 * _GIB, 2, 2, 670, 51.2, 8 * _MIB, 172, _CORE_310, _FIT_310, Interval(0.8, 1.25)),
    Soc("Ascend310B1", 12 * _GIB, 1, 1, 1224, 51.2, 4 * _MIB, 157, _CORE_310B, _FIT_310B, Interval(0.82, 1.22)),
    Soc("Ascend310B4", 4 * _GIB, 1, 1, 500, 25.6, 4 * _MIB, 64, _CORE_310B, _FIT_310B),
    Soc("Ascend310P3", 24 * _GIB, 8, 8, 1060, 204, 16 * _MIB, 1085, _CORE, _FIT_310P, Interval(0.8, 1.25)),
    Soc("Ascend910A", 32 * _GIB, 32, 32, 1000, 1200, 32 * _MIB, 4096, _CORE, _FIT_310P),
    Soc("Ascend910B1", 64 * _GIB, 24, 48, 1850, 1800, 192 * _MIB, 8000, _CORE_910B, _FIT_910B),
    Soc("Ascend910B2", 64 * _GIB, 24, 48, 1800, 1750, 192 * _MIB, 7780, _CORE_910B, _FIT_910B),
    Soc("Ascend910B3", 64 * _GIB, 20, 40, 1800, 1750, 192 * _MIB, 7780, _CORE_910B, _FIT_910B),
    Soc("Ascend910B4", 32 * _GIB, 20, 40, 1650, 800, 96 * _MIB, 4000, _CORE_910B, _FIT_910B),
)
DEFAULT = "Ascend910B1"
UNVALIDATED = Interval(0.3, 3.99)  # spans every held-out error on every chip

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
