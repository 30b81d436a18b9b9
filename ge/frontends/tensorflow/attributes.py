"""The attributes that change no result, and so need no translator to take them. Any other that it lacks is refused."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache

from ge.frontends.tensorflow.graphs import Node

_OF_ANY_OP = (  # the number and the dtypes of the inputs
    "Index N SrcT T TI Ta Taxis Tb Tblock_shape Tcond Tcrops Tdim Tidx Tin Tindex Tindices Tk Tlen Tmultiples "
    "Tnumsegments Tpaddings Tparams Tperm Tshape Tshift U element_dtype shape_type"
)
_OF_SOME_OPS = {
    # Types that follow from the inputs, or that the importer reads itself
    "dtype": "Const TensorArrayReadV3",
    "dtype shape": "Placeholder PlaceholderV2 PlaceholderWithDefault",
    "dtype element_shape": "TensorArrayGatherV3 TensorArrayV3",
    "index_type": "Fill",
    "Tout": "Case If PartitionedCall StatefulPartitionedCall StatelessCase StatelessIf",
    "output_shapes": "Case If StatelessCase StatelessIf StatelessWhile While",
    "frame_name is_constant": "Enter",
    # Hints about speed and memory
    "clear_after_read identical_element_shapes tensor_array_name": "TensorArrayV3",
    "config config_proto executor_type": "PartitionedCall StatefulPartitionedCall",
    "grad_a grad_b": "MatMul",
    "grad_x grad_y": "BatchMatMul BatchMatMulV2 BatchMatMulV3",
    "parallel_iterations": "Enter StatelessWhile While",
    "sorted": "TopKV2",  # without it any order will do
    "use_cudnn_on_gpu": "Conv2D Conv2DBackpropInput",
    "validate_indices": "Gather",  # TensorFlow checks them in any case
    # Text that only an error would show
    "fill precision scientific shortest width": "AsString",
    "message": "PreventGradient",
    "placeholder template": "StringFormat",
    "separator": "StringJoin",
    "summarize": "Assert StringFormat",
    # It concerns only bands, which are refused
    "align": "MatrixDiagV3",
}


@cache
def harmless(op: str) -> set[str]:
    own = (name for names, ops in _OF_SOME_OPS.items() if op in ops.split() for name in names.split())
    return {*_OF_ANY_OP.split(), *own}


def objections(node: Node, used: Collection[str]) -> list[str]:
    unknown = node.attributes.keys() - used - harmless(node.op)
    return [f"ge does not know its attribute {name}" for name in sorted(unknown)]
