"""The two classes of session that scripts use, and how their feeds become a model's inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ge.acl import device
from ge.acl.calls import convert
from ge.acl.interface import index_of
from ge.ais_bench.errors import InferenceError, translated
from ge.ais_bench.session import Session
from ge.ais_bench.tensors import Tensor, download, feed_for, result_on
from ge.graph import Array
from ge.graph.names import listed
from ge.model.files import PathLike
from ge.support.log import log


class _DeviceSession(Session):
    """A session on an emulated device, which takes each feed as bare bytes."""

    @translated()
    def __init__(self, device_id: int, path: PathLike, acl_json_path: PathLike | None, loop: int) -> None:
        self.device_id = convert(int, "the device", device_id)
        device.check_id(self.device_id)
        super().__init__(path, acl_json_path, loop)
        self._miscast: set[str] = set()  # the inputs that have had their warning

    def _uploaded(self, feeds: Any) -> list[Array]:
        specs = self.model.inputs
        if not isinstance(feeds, list | tuple) or len(feeds) != len(specs):
            given = len(feeds) if isinstance(feeds, list | tuple) else f"this {type(feeds).__name__}"
            remedy = f"Pass a list of: {listed(spec.name for spec in specs)}."
            raise InferenceError(f"the model takes {len(specs)} inputs, not {given}", remedy)
        return [feed_for(self.device_id, x, f"input {spec.name}") for spec, x in zip(specs, feeds, strict=True)]

    def _execute_at(self, sizes: Mapping[str, int], feeds: Sequence[Array]) -> list[Array]:
        arrays = []
        for (name, dtype, declared), feed in zip(self.model.inputs, feeds, strict=True):
            shape = [sizes.get(dim, -1) if isinstance(dim, str) else dim for dim in declared]
            if -1 in shape:
                remedy = 'Pass mode="dymshape", or call set_dynamic_shape.'
                raise InferenceError(f"input {name} is {shape}, and its open sizes are not set", remedy)
            if feed.nbytes != (needed := math.prod(shape) * dtype.itemsize):
                given = f"{feed.dtype} {list(feed.shape)} has {feed.nbytes:,}"
                raise InferenceError(f"input {name} needs {needed:,} bytes for {dtype} {shape}, but {given}")
            if feed.dtype != dtype and name not in self._miscast:
                self._miscast.add(name)
                log.warning("input %s is %s, so the bytes of its %s feed are read as that", name, dtype, feed.dtype)
            array = np.ndarray(shape, np.uint8 if dtype.kind == "b" else dtype, feed.reshape(-1).view(np.uint8))
            arrays.append(array.astype(dtype, copy=False))
        return self.execute(arrays)


class InferSession(_DeviceSession):
    """An offline model on a device. It needs no `acl.init`. `debug` has no effect."""

    def __init__(
        self,
        device_id: int,
        model_path: PathLike,
        acl_json_path: PathLike | None = None,
        debug: bool = False,
        loop: int = 1,
    ) -> None:
        super().__init__(device_id, model_path, acl_json_path, loop)

    @translated()
    def infer(self, feeds: Sequence[Any], mode: str = "static", custom_sizes: Any = 100000) -> list[Array]:
        """The outputs for `feeds`, which are in the order of the inputs.

        The modes "dymdims" and "dymshape" take a gear, or open sizes, from the feeds' shapes. In the second,
        `custom_sizes` is the most bytes of every output, or lists them. Any other mode keeps the chosen sizes.
        """
        arrays, sizes = self._uploaded(feeds), self._run_sizes()
        if mode in ("dymdims", "dymshape"):
            pairs = zip(self.model.inputs, arrays, strict=True)
            shapes = {spec.name: x.shape for spec, x in pairs if any(isinstance(dim, str) for dim in spec.shape)}
            self.sizes = sizes = self.sizes_of(shapes, is_gear=mode == "dymdims")
        if mode == "dymshape":
            is_one = isinstance(custom_sizes, int | np.integer)
            self.set_custom_outsize([custom_sizes] * len(self.model.outputs) if is_one else custom_sizes)
        return list(map(download, self._execute_at(sizes, arrays)))

    @translated()
    def run(self, feeds: Sequence[Any], out_array: bool = False) -> list[Any]:
        """As `infer` at the chosen sizes. The outputs are tensors on the device, unless `out_array` is set."""
        outputs = self._execute_at(self._run_sizes(), self._uploaded(feeds))
        return [download(x) if out_array else result_on(self.device_id, x) for x in outputs]


@dataclass
class session_options:
    """The settings of an `InferenceSession`. `log_level` has no effect."""

    log_level: int = 2
    loop: int = 1
    acl_json_path: PathLike | None = None


class InferenceSession(_DeviceSession):
    """`aclruntime`'s session, which gives its outputs by name."""

    def __init__(self, model_path: PathLike, device_id: int, options: session_options) -> None:
        super().__init__(device_id, model_path, options.acl_json_path, options.loop)

    @translated()
    def run(self, output_names: Sequence[str], feeds: Sequence[Any]) -> list[Tensor]:
        indices = [index_of(name, self._interface.outputs, "output") for name in output_names]
        outputs = self._execute_at(self._run_sizes(), self._uploaded(feeds))
        return [result_on(self.device_id, outputs[index]) for index in indices]
