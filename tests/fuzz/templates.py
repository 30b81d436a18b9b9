"""Lines of random programs. `{0}` and `{1}` are operands, and `{r}` the result."""

# Arrays like a given one, of which the compiler can tell the values, or that some of them are equal.
EVIDENT = [
    "np.zeros_like({0})",
    "np.ones_like({0})",
    "np.full_like({0}, 2)",
    "np.broadcast_to({0}[0], {0}.shape)",
    "np.broadcast_to({0}[..., -1, None], {0}.shape)",
    "np.broadcast_to({0}.ravel()[0], {0}.shape)",
    "(np.arange({0}.size, like={0}) % 7).reshape({0}.shape).astype({0}.dtype)",
    "np.broadcast_to(np.arange({0}.shape[-1], like={0}) // 2 % 100, {0}.shape).astype({0}.dtype)",
    "np.broadcast_to(np.eye({0}.shape[-2], {0}.shape[-1], dtype={0}.dtype, like={0}), {0}.shape)",
    "np.broadcast_to(np.tri({0}.shape[-2], {0}.shape[-1], dtype={0}.dtype, like={0}), {0}.shape)",
]

# The operands have one dtype, the second broadcasts to the first, and AXIS is one of the first's.
OF_ANY_NUMBERS = [
    "np.ptp({0}, AXIS)",
    "np.diff({0}, 2, AXIS)",
    "np.count_nonzero({0}, AXIS)",
    "np.nanmax({0}, AXIS)",
    "np.nanargmin({0}, AXIS)",
    "np.fmin.reduce({0}, AXIS)",
    "np.max({0}, AXIS, where={1} > 0, initial=1)",
    "np.logical_and.accumulate({0} > 0, AXIS)",
    "np.logical_xor.reduce({0} > 0, AXIS)",
    "np.nan_to_num({0}, posinf=5, neginf=-5)",
    "np.select([{0} > 1, {1} > 0], [{1}, {0}], {0}.dtype.type(1))",
    "np.heaviside({0}, {1})",
    "np.fmod({0}, abs({1}))",
    "np.isin({0}, {1}.ravel()[:40])",
    "np.searchsorted(np.sort({1}.ravel()), {0}, 'right')",
    "np.partition({0}, -1, AXIS).swapaxes(AXIS, 0)[-1]",
    "np.rot90({0})",
    "np.diagflat({0}, 1)",
    "np.append({0}, {1})",
    "np.array_split({0}, 3, AXIS)[1]",
    "np.subtract(*np.meshgrid({0}, {1}))",
    "np.maximum.outer({0}.ravel(), {1}.ravel())",
    "np.stack(np.unravel_index(np.argmax({0}), {0}.shape))",
    "np.bincount(({0} > 0).ravel() + 2 * ({0} > 1).ravel(), minlength=4)[[0, 1, 3]]",
    "np.unique({0})[np.array([0, -1])]",
    "{r} = {0}.copy(); np.copyto({r}, {1}, where={0} > 0)",
    "{r} = {0}.copy(); np.minimum({r}, {1}, out={r}, where={1} > 0)",
    "{r} = {0}.copy(); np.put_along_axis({r}, np.argmax({0}, AXIS, keepdims=True), 1, AXIS)",
    "{r} = {0}.flatten(); np.maximum.at({r}, ({0} > 0).ravel() - 1, {0}.ravel()[::-1])",
]

OF_INTEGERS = ["{0} ** ({1} & 7)", "{0} ** 3 + {1}", "np.gcd({0} >> 1, {1} >> 1)", "np.bitwise_count({0} ^ {1})"]

# These round, and none depends on the sign of a zero.
_FUNCTIONS = "tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh exp2 expm1 log2 log10 cbrt"
OF_FLOATS = [
    *(f"np.{name}({{0}})" for name in _FUNCTIONS.split()),
    *["abs({0}) ** POWER"] * 3,
    "abs({0}) ** {1}",
    "np.hypot({0}, {1})",
    "np.arctan2({0}, abs({1}))",
]

# These are exact for floats only if those are small whole numbers.
OF_WHOLE_NUMBERS = [
    "np.nansum({0}, AXIS)",
    "np.nancumsum({0}, AXIS)",
    "np.sum({0}, AXIS, where={1} > 0)",
    "np.cumprod(np.sign({0}), AXIS)",
    "np.median({0}, AXIS)",
    "np.nanmedian({0}, AXIS)",
    "np.trace({0}, 1)",
    "np.kron({0}, {1})",
    "np.outer({0}, {1})",
    "np.inner({0}, {0})",
    "np.vecdot({0}, {0}[::-1], axis=AXIS)",
    "np.convolve({0}.ravel(), {1}.ravel())",
]
