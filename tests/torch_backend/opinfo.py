"""Every op in PyTorch's own table of samples, against eager mode: `python -m tests.torch_backend.opinfo`.

A sample is translated once, and then run as it is and with ties, NaNs, infinities and bad indices sprinkled in. An
elementwise op gets every pair of special values instead, and Python numbers. It prints the differences.
"""

import argparse
import collections
import gc
import itertools
import logging
import random
import re
import sys
import warnings
import zlib

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils import _pytree as pytree

from ge.frontends.torch.decomposition import keeping_ops_whole, without_tracers_formulas
from tests.torch_backend import differential, harness
from tests.torch_backend.differential import EDGES, INF, NAN, TAILS, NotCompiledError, outcome, reordered, sprinkled

# Their results are random or uninitialised, or they need a GPU or a sparse tensor.
SKIPPED = r"empty|rand|dropout|rrelu|jiterator|sparse|^chalf|^__r|^signal|^masked\.|^resize"
# PyTorch's kernels trust these indices, and may crash on bad ones.
UNCHECKED = r"unsafe|backward|segment|ctc|embedding_bag"
# The op, and the difference that is allowed: a pattern for "dtype variant kind".
ALLOWED = {
    "topk": "values",  # PyTorch defines no order for ties
    r"^(max|min)(imum|\.binary)|^fm(ax|in)|^clamp_m|hardtanh": "zeros",  # its vector and scalar loops differ here
    r"_mean|native_.*norm|softmax_backward|linear_cross": "infinite values",  # infinite or NaN, by the order of a sum
    "gelu": "infinite values",  # oneDNN gives NaN for infinity, and PyTorch's own kernel does not
    "scaled_dot_product": "(nan|infinite) values",  # only one of its kernels lets is_causal hide a NaN
    "grid_sample": "bfloat16",  # it computes positions in half floats
    "^narrow$": "only PyTorch raises",  # Dynamo adds the check
    "unsafe_chunk": "strides",  # its tracer copies the pieces
    # Its vector loop fails if the quotient overflows.
    "fmod|remainder": r"(float32|bfloat16) special values: \S+ at .*, not nan",
    "conv": "bfloat16 (nan|infinite) values.*not nan",  # oneDNN pads the weights with zeros
    "^erf$": "bfloat16.*not -?0.0",  # its vector loop gives 0 for small values
    "ldexp": "bool",
    "^fft": "(nan|infinite) values",  # how far they spread depends on the factors that a transform is split into
    "pow": r"complex64.*\(1\+0j\) at .*, not \(nan",  # it takes 0 ** 0 for exp(0 * log(0))
}
NUMBERS = (1.7, 0, -1, 0.5, 300, NAN)


def special_values(dtype):
    if dtype.is_floating_point:
        return torch.tensor(EDGES + TAILS, dtype=torch.float64).to(dtype)
    if dtype.is_complex:
        parts = torch.tensor([0.0, -0.0, 1, -0.5, 1e-4, -2.5, 9.5], dtype=torch.float64)
        return torch.complex(*torch.meshgrid(parts, parts, indexing="ij")).ravel().to(dtype)
    if dtype == torch.bool:
        return torch.tensor([True, False])
    return torch.tensor([1, 2, 3, 7, -1, -2, -7, 31, 64, 100, torch.iinfo(dtype).max]).to(dtype)


def elementwise_calls(op, dtype, count, choices):
    values, is_unary = special_values(dtype), isinstance(op, UnaryUfuncInfo)
    settings = {repr(s): s for s in ((x.args[not is_unary :], x.kwargs) for x in op.sample_inputs("cpu", dtype))}
    for rest, kwargs in [s for s in settings.values() if not any(map(torch.is_tensor, pytree.tree_leaves(s)))][:3]:
        if is_unary:
            yield (torch.cat([values, values * False]), *rest), kwargs
            continue
        scalars = [(values, n) for n in NUMBERS] + [
            (1.7, values),
            (values, torch.tensor(100.3)),
            (values, values * False),
        ]
        for pair in [torch.meshgrid(values, values, indexing="ij"), *choices.sample(scalars, min(count, len(scalars)))]:
            yield (*pair, *rest), kwargs


def sample_calls(op, dtype, count, choices):
    samples = list(op.sample_inputs("cpu", dtype))
    for k, sample in enumerate(choices.sample(samples, min(count, len(samples)))):
        call = (sample.input, *sample.args), sample.kwargs
        if all(
            x.layout == torch.strided and x.numel() < 50_000 for x in pytree.tree_leaves(call) if torch.is_tensor(x)
        ):
            yield pytree.tree_map_only(torch.Tensor, reordered, call) if k % 2 else call


def variants(name, tensors):
    """Weights stay finite, since PyTorch's kernels differ in whether they multiply them by padding."""
    yield "plain", tensors
    data = tensors[:1] if re.search("conv|_norm", name) else tensors
    floats, indices = [x for x in data if x.is_floating_point()], [x for x in data if x.dtype == torch.int64]
    indices = [] if re.search(UNCHECKED, name) else indices
    for label, chosen, values, share in [
        *(
            ("ties", floats, [0, 1, -1, 2], 0.9),
            ("nan", floats, [NAN], 0.15),
            ("infinite", floats, [INF, -INF, 0], 0.15),
        ),
        *(("negative", indices, [-1], 0.3), ("large", indices, [77], 0.3)),
    ]:
        if chosen and "strided" not in name:
            yield label, [sprinkled(x, values, share) if any(x is y for y in chosen) else x for x in tensors]


def differences(op, dtype, count, seed, totals, has_gradients):
    name, is_elementwise = op.full_name, isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo) and not has_gradients
    choices = random.Random(key := zlib.crc32(f"{name} {dtype} {seed}".encode()))
    for args, kwargs in (elementwise_calls if is_elementwise else sample_calls)(op, dtype, count, choices):
        torch.manual_seed(key)
        function, tensors = differential.of_tensors(op.op, *args, **kwargs)
        function = differential.with_gradients(function) if has_gradients else function
        try:
            compiled = differential.compiled(function, tensors)
        except NotCompiledError as reason:
            totals["calls left to PyTorch"] += 1
            if "no translation" in str(reason):
                return
            continue
        totals["calls compiled"] += 1
        tried = [("special", tensors)] if is_elementwise else variants(name, tensors)
        for label, given in itertools.islice(tried, 1 if has_gradients else None):
            # Some ops update their arguments, and as_strided reads beyond them.
            ours, theirs = (given if "strided" in name else [sprinkled(x, [0], 0) for x in given] for _ in range(2))
            found = differential.difference(outcome(compiled, ours), outcome(function, theirs), is_elementwise)
            totals["comparisons"] += 1
            text = f"{dtype} {label} {found}"
            if found and not any(re.search(ops, name) and re.search(kind, text) for ops, kind in ALLOWED.items()):
                shown = pytree.tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}", (args, kwargs))
                yield f"{name} {text} for {shown}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", default=".", help="a pattern for their names")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16", "int64", "bool", "complex64"])
    parser.add_argument("--samples", type=int, default=16, help="for each op and dtype")
    parser.add_argument("--share", type=float, default=1, help="of the ops that match, drawn for each dtype")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kernels", action="store_true", help="compile the graphs instead of interpreting them")
    parser.add_argument("--gradients", action="store_true", help="trace as for training, and compare gradients too")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    gc.freeze()  # the table is large, and collections would walk it again and again
    harness.record_graphs(pytest.MonkeyPatch(), interpreted=not options.kernels)
    ops = [op for op in op_db if re.search(options.ops, op.full_name) and not re.search(SKIPPED, op.full_name)]
    totals = collections.Counter(differences=0)
    with torch.no_grad(), (without_tracers_formulas if options.gradients else keeping_ops_whole)():
        for op, dtype in ((op, getattr(torch, name)) for op in ops for name in options.dtypes):
            is_drawn = random.Random(f"{op.full_name} {dtype} {options.seed}").random() < options.share
            if is_drawn and dtype in op.supported_dtypes("cpu"):
                for line in differences(op, dtype, options.samples, options.seed, totals, options.gradients):
                    totals["differences"] += 1
                    print(line, flush=True)
    print(", ".join(f"{count} {label}" for label, count in totals.items()))
    return totals["differences"] > 0


if __name__ == "__main__":
    sys.exit(main())
