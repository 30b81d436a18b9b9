"""The derivatives of the layers whose bodies would give slow ones."""

from __future__ import annotations

from collections.abc import Sequence

from ge.graph import Dim
from ge.ops.core import Tensor, checks, guards, op, views, widen
from ge.ops.core import primitives as p
from ge.ops.nn.convolution import Conv2D, Conv2DTranspose, Conv3D, Conv3DTranspose
from ge.ops.nn.normalization import LogSoftmaxV2, SoftmaxV2
from ge.ops.transforms.derivatives import like, pulls, pushes, vjp
from ge.ops.transforms.steps import Sparse, Step
from ge.ops.transforms.transposes import summed


def _total(step: Step, x: Tensor) -> Tensor:
    axes = guards.normalize_axes(step.attrs["axes"], x.ndim)
    return views.spread(summed(x, axes), x.dims, axes)


@pulls(SoftmaxV2)
def _pull_softmax(step: Step, cotangents: Sparse) -> Sparse:
    y, ct = widen(step.outputs[0]), widen(cotangents[0])
    return [p.astype(p.mul(y, p.sub(ct, _total(step, p.mul(ct, y)))), step.inputs[0].dtype)]


@pulls(LogSoftmaxV2)
def _pull_log_softmax(step: Step, cotangents: Sparse) -> Sparse:
    y, ct = widen(step.outputs[0]), widen(cotangents[0])
    return [p.astype(p.sub(ct, p.mul(p.exp(y), _total(step, ct))), step.inputs[0].dtype)]


pushes(Conv2D, Conv3D)(like(lambda step, *inputs: step.expanded(inputs)))


@op()
def _FilterGradient(
    x: Tensor,
    cotangent: Tensor,
    *,
    shape: Sequence[Dim],
    strides: Sequence[int],
    pads: Sequence[Dim],
    dilations: Sequence[int] = (1, 1, 1, 1),
    groups: int = 1,
    data_format: str = "NHWC",
) -> Tensor:
    """The cotangent of a convolution's filter of `shape`. It is an op so that it can have other bodies."""
    attrs = {"strides": strides, "pads": pads, "dilations": dilations, "groups": groups, "data_format": data_format}
    convolve = (Conv2D if x.ndim == 4 else Conv3D).function
    _, pullback = vjp(lambda filter: [convolve(x, filter, **attrs)], [views.filled(shape, 0, x.dtype)])
    return pullback([cotangent])[0]


@pulls(Conv2D, Conv3D)
def _pull_convolution(step: Step, cotangents: Sparse) -> Sparse:
    """The image's is a transposed convolution, which needs no buffer for the windows."""
    (x, filter, *_), (ct,), is_active = step.inputs, cotangents, step.is_active
    attrs = {name: value for name, value in step.attrs.items() if name != "offset_x"}
    transposed = Conv2DTranspose if x.ndim == 4 else Conv3DTranspose
    places = views.other_axes(x.ndim, [checks.channel_axis(x, attrs["data_format"]) % x.ndim])
    return [
        transposed(list(x.dims), ct, filter, **attrs) if is_active[0] else None,
        _FilterGradient(x, ct, shape=filter.dims, **attrs) if is_active[1] else None,
        summed(ct, places) if any(is_active[2:]) else None,
    ]
