"""The derivatives of the layers whose bodies would give slow ones."""

from __future__ import annotations

from ge.ops.core import Tensor, guards, views, widen
from ge.ops.core import primitives as p
from ge.ops.nn.convolution import Conv2D, Conv2DTranspose, Conv3D, Conv3DTranspose
from ge.ops.nn.normalization import LogSoftmaxV2, SoftmaxV2
from ge.ops.transforms.derivatives import like, pulls, pushes, vjp
from ge.ops.transforms.steps import Sparse, Step, picked, placed, positions_of, restricted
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


@pulls(Conv2D, Conv3D)
def _pull_convolution(step: Step, cotangents: Sparse) -> Sparse:
    """The image's is a transposed convolution, which needs no buffer for the windows."""
    inputs, others = step.inputs, positions_of(step.is_active[1:])
    others = [k + 1 for k in others]
    _, pullback = vjp(restricted(lambda *xs: step.expanded(xs), inputs, others), picked(inputs, others))
    found = placed(pullback(cotangents), others, [None] * len(inputs))
    if step.is_active[0]:
        transposed = Conv2DTranspose if step.node.op is Conv2D else Conv3DTranspose
        found[0] = transposed(list(inputs[0].dims), cotangents[0], inputs[1], **step.attrs)
    return found
