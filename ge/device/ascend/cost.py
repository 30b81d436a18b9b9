"""The estimated time of one task on a chip that does nothing else. docs/device.md explains the model."""

from __future__ import annotations

import itertools
import math
from functools import lru_cache
from typing import Any, NamedTuple

from ge.device.ascend.soc import Calibration, Core, Soc
from ge.device.ascend.work import TILE, Product, Work

_TILE_DEPTH_BYTES = 32
_SMALL_CHANNELS = 4  # an image's few channels are padded to this, rather than to a whole tile
_CYCLES_PER_TILE = {1: 1, 2: 1, 4: 2, 8: 16}  # by itemsize. The last is assumed: no cube has 64-bit types.
_LEFT_CYCLES, _RIGHT_CYCLES = 2, 4  # to move a tile from L1 to L0A, and to L0B
_BLOCK_SIDES = (1, 2, 4, 8, 16, 32)  # in tiles
_VECTOR_BYTES = 256  # in a cycle
_COPY_BYTES = 128  # in a cycle: the width of the paths into and out of the unified buffer
# Through the vector unit for each sum of the cube, by itemsize. It is fetched, and a float is then rounded.
_RESULT_BYTES = {1: 4, 2: 8, 4: 8, 8: 16}
_LEAST_BYTES = 4096  # for which one more vector core is started
_DECODING_INSTRUCTIONS = 2  # assumed for a narrow weight: it is widened, and then scaled
_TRANSFER_US = 0.1  # to start one copy into a core
_LINK_BYTES_PER_US = 32e3  # PCIe 4.0 x16
_HOST_US = 30.0  # assumed for a trip to the host and back: about the least that an eager call takes

PARTS = ("cube", "vector", "l2", "memory")


class Demand(NamedTuple):
    """The microseconds that a task takes on each of `PARTS` at peak rates, and the share of the cores that it has."""

    cube: Any
    vector: Any
    l2: Any
    memory: Any
    cores: Any
    launches: Any


class Cost(NamedTuple):
    launch_us: float
    busy_us: float
    limit: str  # one of `PARTS`, "launch" or "host"
    cores: dict[str, float]  # the share of each kind of core that it holds, from its launch on
    paths: dict[str, float]  # the share of L2's and of memory's bandwidth that it takes while busy


def peak_flops(soc: Soc, itemsize: int = 2) -> float:
    """The operations that all the cube units can do in a second."""
    return 2e6 * TILE**2 * _tile_depth(itemsize) / _CYCLES_PER_TILE[itemsize] * soc.cube_cores * soc.mhz


def peak_vector_flops(soc: Soc) -> float:
    """The float16 operations that all the vector units can do in a second."""
    return 1e6 * _VECTOR_BYTES / 2 * soc.vector_cores * soc.mhz


def _tile_depth(itemsize: int) -> int:
    return _TILE_DEPTH_BYTES // itemsize


def _ceildiv(a: int, b: int) -> int:
    return -(-a // b)


def _dense(product: Product) -> Product:
    """A depthwise convolution as the cube takes it: a tile of channels at a time, with weights on a diagonal."""
    if not product.is_depthwise:
        return product
    return product._replace(batch=_ceildiv(product.batch, TILE), n=TILE, k=product.k * TILE, channels=TILE)


class _Tiling(NamedTuple):
    cycles: int  # of the busiest core
    nbytes: int  # that all the cores load from L2
    cores: int


def _tiling(product: Product, core: Core, cores: int, sides: tuple[int, ...]) -> _Tiling:
    """The cost of a product when the cores take turns at blocks of its result, of at most `sides` tiles."""
    depth = _tile_depth(product.itemsize)
    channels = product.channels
    padded = _SMALL_CHANNELS if channels <= _SMALL_CHANNELS else _ceildiv(channels, depth) * depth
    m, n, k = _ceildiv(product.m, TILE), _ceildiv(product.n, TILE), _ceildiv(product.k // channels * padded, depth)
    down, across = _ceildiv(m, sides[0]), _ceildiv(n, sides[1])
    rows, columns = _ceildiv(m, down), _ceildiv(n, across)
    blocks = product.batch * down * across
    step = max(rows * columns * _CYCLES_PER_TILE[product.itemsize], rows * _LEFT_CYCLES, columns * _RIGHT_CYCLES)
    cycles = _ceildiv(blocks, cores) * max(k * step, rows * columns * TILE**2 * 4 // core.drain)

    # Each block loads a strip of both operands, unless one can stay in half of L1 from the block before.
    right_strip = k * columns * TILE * depth * product.right_bits // 8
    left_strip = _ceildiv(product.left_bytes, product.batch * down)
    choices = [blocks * (left_strip + right_strip)]
    for kept, other, count in ((left_strip, right_strip, down), (right_strip, left_strip, across)):
        if kept <= core.l1 // 2:
            choices.append(min(max(product.batch * count, cores), blocks) * kept + blocks * other)
    return _Tiling(cycles, min(choices), min(blocks, cores))


@lru_cache(maxsize=4096)
def _best_tiling(product: Product, core: Core, cores: int, l2_bytes_per_cycle: float) -> _Tiling:
    """The quickest tiling whose sums fit L0C. `l2_bytes_per_cycle` is that of one core."""
    fitting = (s for s in itertools.product(_BLOCK_SIDES, repeat=2) if math.prod(s) * TILE**2 * 4 <= core.l0c)
    tilings = (_tiling(product, core, cores, sides) for sides in fitting)
    return min(tilings, key=lambda tiling: tiling.cycles + tiling.nbytes / tiling.cores / l2_bytes_per_cycle)


def demand(task: Work, memory_bytes: int, soc: Soc) -> Demand:
    """What a task asks of each part of the chip. `memory_bytes` is the traffic that L2 does not serve."""
    l2_bytes_per_us, nbytes, vector_bytes, cube_us = soc.l2_gb_per_s * 1e3, task.nbytes, task.vector_bytes, 0.0
    if task.product and task.product.flops:
        product = _dense(task.product)
        tiling = _best_tiling(product, soc.core, soc.cube_cores, l2_bytes_per_us / soc.mhz / soc.cube_cores)
        cube_us, share = tiling.cycles / soc.mhz, tiling.cores / soc.cube_cores
        right_bytes = product.batch * product.k * product.n * product.right_bits // 8
        nbytes += max(tiling.nbytes - product.left_bytes - right_bytes, 0)
        if not soc.core.has_fixpipe:
            vector_bytes += (
                product.batch * product.m * _ceildiv(product.n, TILE) * TILE * _RESULT_BYTES[product.itemsize]
            )
        if product.weight_bits:
            vector_bytes += product.batch * product.k * product.n * product.itemsize * _DECODING_INSTRUCTIONS
    else:
        largest = max(nbytes, vector_bytes, 1)
        share = min(_ceildiv(largest, _LEAST_BYTES) / soc.vector_cores, 1.0)
    room = soc.core.unified // 2  # the other half is being filled meanwhile
    if task.row_bytes > room:
        nbytes += sum(access.nbytes for access in task.reads)
    nbytes += 2 * sum(task.copies)
    cores = share * soc.vector_cores
    return Demand(
        cube=cube_us,
        vector=(vector_bytes / _VECTOR_BYTES + sum(task.copies) / _COPY_BYTES) / cores / soc.mhz,
        l2=nbytes / (l2_bytes_per_us * share) + math.ceil(nbytes / cores / room) * _TRANSFER_US,
        memory=memory_bytes / (soc.memory_gb_per_s * 1e3),
        cores=share,
        launches=1 + len(task.copies),
    )


def sustained(needs: Demand, calibration: Calibration) -> dict[str, Any]:
    """The time on each of `PARTS`. This and `overlapped` also take arrays of tasks, as calibration does."""
    return {part: getattr(needs, part) / getattr(calibration, part) for part in PARTS}


def overlapped(times: dict[str, Any], soc: Soc) -> Any:
    """The total time. The parts work as a pipeline, but stall each other where they are about equally busy.

    A cube and a vector unit that share a core take turns.
    """
    cube, vector, l2, memory = (times[part] for part in PARTS)
    units = cube**2 + vector**2 if soc.core.is_split else (cube + vector) ** 2
    return (units + l2**2 + memory**2) ** 0.5


def price(task: Work, memory_bytes: int, soc: Soc) -> Cost:
    """The cost of running the task once."""
    if task.unit == "host":
        return Cost(_HOST_US, task.nbytes / _LINK_BYTES_PER_US, "host", {}, {})
    needs = demand(task, memory_bytes, soc)
    times = sustained(needs, soc.calibration)
    busy_us, launch_us = overlapped(times, soc), soc.calibration.launch_us * needs.launches
    limit = max(times, key=times.__getitem__) if busy_us > launch_us else "launch"
    if not busy_us:
        return Cost(launch_us, 0.0, limit, {}, {})
    cores = {task.unit if soc.core.is_split else "cores": needs.cores}
    if "cube" in cores:
        cores["vector"] = needs.cores * times["vector"] / busy_us
    paths = {"l2": times["l2"] * needs.cores / busy_us, "memory": times["memory"] / busy_us}
    return Cost(launch_us, busy_us, limit, *({name: x for name, x in loads.items() if x} for loads in (cores, paths)))
