"""Complex tensors and Fourier transforms."""

from __future__ import annotations

from ge.es_api import es_all as es
from ge.frontends.torch.registry import Call, takes_complex, translates
from ge.graph import Dim, dtypes
from ge.ops.core import Tensor
from ge.ops.library.basics import cast
from ge.ops.library.fourier import transformed

# What NumPy calls PyTorch's scalings (none, 1 / sqrt(n) and 1 / n), in a forward and in a backward transform.
_NORMS = ("backward", "forward"), ("ortho", "ortho"), ("forward", "backward")


@translates("_fft_c2c")
def fft(call: Call, x: Tensor, axes: list[int], scaling: int, is_forward: bool) -> Tensor:
    for axis in reversed(axes):
        x = transformed("fft" if is_forward else "ifft", x, axis, norm=_NORMS[scaling][not is_forward])
    return x


@translates("_fft_r2c")
def real_fft(call: Call, x: Tensor, axes: list[int], scaling: int, is_one_sided: bool) -> Tensor:
    half = transformed("rfft" if is_one_sided else "fft", x, axes[-1], norm=_NORMS[scaling][0])
    return fft(call, half, axes[:-1], scaling, True)


@translates("_fft_c2r")
def inverse_real_fft(call: Call, x: Tensor, axes: list[int], scaling: int, points: Dim) -> Tensor:
    return transformed("irfft", fft(call, x, axes[:-1], scaling, False), axes[-1], points, _NORMS[scaling][1])


@translates("angle")
def angle(call: Call, x: Tensor) -> Tensor:
    if x.dtype in dtypes.COMPLEX:
        return es.Atan2(es.Imag(x), es.Real(x))
    x = cast(x, call.dtype)
    return es.SelectV2(es.IsNan(x), x, es.Atan2(0, es.SelectV2(es.Less(x, 0), x, 1)))


translates("complex")(lambda call, real, imag: es.Complex(real, imag))
translates("polar")(lambda call, size, turn: es.Complex(es.Mul(size, es.Cos(turn)), es.Mul(size, es.Sin(turn))))
translates("view_as_real view_as_real_copy")(lambda call, x: es.ViewAsReal(x))
translates("view_as_complex view_as_complex_copy")(lambda call, x: es.ViewAsComplex(x))
translates("_conj _conj_copy _conj_physical conj_physical prims.conj prims.conj_physical")(lambda call, x: es.Conj(x))

takes_complex(
    """_fft_c2c _fft_r2c _fft_c2r angle complex polar view_as_real view_as_complex _conj _conj_physical conj_physical
    conj abs neg reciprocal add sub rsub mul div pow eq ne isnan isinf isfinite where masked_fill exp log log2 log10
    sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh sum mean cumsum mm bmm mv dot matmul linear
    addmm alias clone detach lift_fresh view_of _to_copy convert_element_type copy view _unsafe_view reshape collapse
    collapse_view split_dim squeeze unsqueeze expand broadcast_in_dim permute transpose t flip rev roll repeat cat stack
    split split_with_sizes unbind slice select diagonal slice_scatter select_scatter diagonal_scatter unfold as_strided
    constant_pad_nd index_select gather index index_put tril triu scalar_tensor fill full full_like new_full zeros
    zeros_like new_zeros ones ones_like new_ones empty empty_like new_empty empty_strided index_add index_fill
    index_copy cond while_loop"""
)
