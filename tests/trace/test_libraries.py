"""Code that we did not write: functions and methods of scikit-learn, scikit-image and SciPy under `ge.jit`.

Each is decorated itself, and is also called from a function of the user's, where it may become a host task. It must
match the undecorated one over five calls, or be refused for the reason listed. `pytest -s` shows how each fares.
"""

import copy
import importlib
import logging
import warnings

import numpy as np
import pytest

import ge
from ge.errors import TraceError, UnsupportedError

pytestmark = pytest.mark.models

# An expression for a callable, and one for its arguments. A, B and so on are new random arrays at each call.
CASES = """
nn._base.inplace_relu | A
nn._base.inplace_tanh | A
nn._base.inplace_softmax | A
nn._base.inplace_logistic | A
nn._base.inplace_relu_derivative | A, B
nn._base.inplace_tanh_derivative | A, B
nn._base.inplace_logistic_derivative | P, B
nn._base.squared_loss | A, B
nn._base.log_loss | ONE_HOT, P
nn._base.binary_log_loss | ONE_HOT, P
nn._stochastic_optimizers.SGDOptimizer([X0]).update_params | [A], [B]
nn._stochastic_optimizers.AdamOptimizer([X0]).update_params | [A], [B]
nn.MLPRegressor(hidden_layer_sizes=5, max_iter=5, random_state=0).fit(X0, V0)._forward_pass_fast | A, False
nn.MLPRegressor(hidden_layer_sizes=5, max_iter=5, random_state=0).fit(X0, V0).predict | A
nn.MLPClassifier((5,), max_iter=5, random_state=0).fit(X0, LABELS0).predict_proba | A
nn.BernoulliRBM(3, n_iter=1, random_state=0).fit(X0)._mean_hiddens | P
nn.BernoulliRBM(3, n_iter=1, random_state=0).fit(X0)._free_energy | P
nn.BernoulliRBM(3, n_iter=1, random_state=0).fit(X0).gibbs | P
sklearn.preprocessing.StandardScaler().fit(X0).transform | A
sklearn.preprocessing.StandardScaler().fit(X0).inverse_transform | A
sklearn.preprocessing.StandardScaler().fit(X0).partial_fit | A
sklearn.preprocessing.MinMaxScaler().fit(X0).transform | A
sklearn.preprocessing.MinMaxScaler().partial_fit | A
sklearn.preprocessing.PolynomialFeatures().fit(X0).transform | A
sklearn.preprocessing.normalize | A
sklearn.preprocessing.binarize | A
sklearn.linear_model.Ridge().fit(X0, V0).predict | A
sklearn.linear_model.LogisticRegression().fit(X0, LABELS0).predict_proba | A
sklearn.linear_model.LogisticRegression().fit(X0, LABELS0).predict | A
sklearn.linear_model.LinearRegression().fit | A, V
sklearn.decomposition.PCA(2).fit(X0).transform | A
sklearn.naive_bayes.GaussianNB().fit(X0, LABELS0)._joint_log_likelihood | A
sklearn.naive_bayes.GaussianNB().fit(X0, LABELS0).predict_proba | A
sklearn.mixture.GaussianMixture(2, random_state=0).fit(X0).score_samples | A
sklearn.cluster.KMeans(2, random_state=0).fit(X0).transform | A
sklearn.gaussian_process.kernels.RBF(2.0) | A, B
sklearn.gaussian_process.kernels.DotProduct() | A, B
sklearn.gaussian_process.kernels.Matern() | A
sklearn.utils.extmath.softmax | A
sklearn.utils.extmath.row_norms | A
sklearn.utils.extmath.squared_norm | A
sklearn.utils.extmath.safe_sparse_dot | A, B.T
sklearn.utils.extmath.svd_flip | A[:, :3], B[:3]
sklearn.utils.extmath.cartesian | [V, W]
sklearn.utils.shuffle | A
sklearn.metrics.mean_squared_error | V, W
sklearn.metrics.r2_score | V, W
sklearn.metrics.accuracy_score | LABELS, LABELS[::-1]
sklearn.metrics.pairwise.rbf_kernel | A, B
sklearn.metrics.pairwise.cosine_similarity | A, B
sklearn.metrics.pairwise.euclidean_distances | A, B
skimage.color.rgb2gray | RGB
skimage.color.rgb2xyz | RGB
skimage.color.rgb2lab | RGB
skimage.color.rgb2hsv | RGB
skimage.color.hsv2rgb | RGB
skimage.color.rgb2ycbcr | RGB
skimage.color.gray2rgb | P
skimage.color.deltaE_cie76 | RGB, RGB[::-1]
skimage.color.deltaE_ciede2000 | RGB, RGB[::-1]
skimage.exposure.adjust_gamma | P, 0.5
skimage.exposure.adjust_sigmoid | P
skimage.exposure.rescale_intensity | A
skimage.exposure.equalize_hist | P
skimage.filters.sobel | P
skimage.filters.gaussian | P
skimage.filters.threshold_mean | P
skimage.filters.threshold_otsu | P
skimage.util.invert | P
skimage.util.img_as_float32 | BYTES
skimage.util.img_as_ubyte | P
skimage.util.crop | A, 1
skimage.util.random_noise | P, "gaussian", np.random.default_rng(k)
skimage.metrics.mean_squared_error | A, B
skimage.metrics.peak_signal_noise_ratio | P, P[::-1]
skimage.metrics.normalized_root_mse | A, B
skimage.transform.integral_image | A
skimage.transform.downscale_local_mean | A, (2, 2)
skimage.transform.AffineTransform(rotation=0.3) | A[:, :2]
skimage.restoration.denoise_tv_chambolle | P, 0.1, 0.0, 5
scipy.special.softmax | A
scipy.special.log_softmax | A, 1
scipy.special.logsumexp | A, 1
scipy.stats.zscore | A
scipy.stats.gmean | P
scipy.stats.skew | A
scipy.stats.entropy | P
scipy.stats.rankdata | V
scipy.stats.norm(1, 2).pdf | A
scipy.stats.norm.logcdf | A
scipy.integrate.trapezoid | A
scipy.integrate.cumulative_trapezoid | A
scipy.integrate.simpson | V
scipy.optimize.rosen | V
scipy.optimize.rosen_der | V
scipy.optimize.rosen_hess | V
scipy.optimize.rosen_hess_prod | V, W
scipy.spatial.distance.cosine | V, W
scipy.spatial.distance.sqeuclidean | V, W
scipy.spatial.distance.minkowski | V, W, 3
scipy.spatial.distance.jensenshannon | P[0], P[1]
scipy.spatial.distance.cdist | A, B
scipy.cluster.vq.whiten | A
scipy.linalg.solve_banded | (1, 1), P[:, :3].T + [[0], [3], [0]], V
scipy.linalg.solve_triangular | A[:4] + 5 * np.eye(4), B[0]
scipy.linalg.expm | A[:4]
scipy.linalg.toeplitz | V
scipy.linalg.block_diag | A, B
scipy.signal.detrend | A
scipy.signal.lfilter | [1, 2], [1, 0.5], V
scipy.signal.square | V
scipy.ndimage.uniform_filter | A
scipy.sparse.csr_array(X0).dot | A[0]
scipy.interpolate.CubicSpline(np.arange(8), V0) | V
""".strip().splitlines()

# By a part of the case: what the refusal says, if there is one, when it is decorated itself and when it is called.
REFUSED = {
    "StandardScaler().fit(X0).partial_fit": ("urandom", "holds traced values"),
    "accuracy_score": ("a Python int needs a number", None),
    "toeplitz": ("strides", None),
    "detrend": ("flags.fortran", None),
}


class _Names(dict):
    """The names of an expression. A package is imported when it is first named."""

    def __missing__(self, name):
        if name not in ("nn", "sklearn", "skimage", "scipy"):
            raise KeyError(name)
        return importlib.import_module("sklearn.neural_network" if name == "nn" else name)


def _data(k):
    rng, rows = np.random.default_rng(abs(k)), 8 + 2 * (k > 2)
    labels = rng.permutation(rows) % 4
    arrays = {name: rng.normal(size=(rows, 4)) for name in "AB"} | {name: rng.normal(size=rows) for name in "VW"}
    arrays |= {"P": rng.uniform(0.05, 0.95, (rows, 4)), "RGB": rng.random((rows, 4, 3)), "LABELS": labels}
    return arrays | {"ONE_HOT": np.eye(4)[labels], "BYTES": rng.integers(0, 256, (rows, 4), np.uint8), "k": k, "np": np}


def _assert_alike(got, want, path, seen):
    """Compare results or objects, with all that they hold."""
    assert type(got) is type(want), path
    if isinstance(want, np.ndarray | np.generic | float):
        np.testing.assert_allclose(got, want, 1e-6, 1e-9, err_msg=path, strict=True)
    elif isinstance(want, np.random.RandomState | np.random.Generator):
        assert copy.deepcopy(got).random() == copy.deepcopy(want).random(), path
    elif isinstance(want, list | tuple | dict):
        assert len(got) == len(want), path
        for key in want if isinstance(want, dict) else range(len(want)):
            _assert_alike(got[key], want[key], f"{path}.{key}", seen)
    elif isinstance(want, int | str):
        assert got == want, path
    elif hasattr(want, "__dict__") and not isinstance(want, type) and id(want) not in seen and got is not want:
        _assert_alike(vars(got), vars(want), path, seen | {id(want)})


def outcome(case, is_decorated, caplog):
    """How the case fares: "traced", "host", or the refusal. Any difference from the undecorated calls is an error."""
    target, arguments = case.split(" | ")
    start = _data(-99)
    plain, own = (
        eval(target, {}, _Names(X0=start["A"].copy(), V0=start["V"], LABELS0=start["LABELS"], np=np)) for _ in "ab"
    )
    jitted = ge.jit(own if is_decorated else lambda *args: own(*args))
    for k in range(5):
        sides = []
        for function, holder in ((plain, plain), (jitted, own)):
            np.random.seed(k)
            args = eval(f"[{arguments}]", _data(min(k, 2) if "Optimizer" in target else k))
            try:
                with caplog.at_level(logging.INFO, "ge"):
                    result = function(*args)
            except (TraceError, UnsupportedError) as refusal:
                return refusal
            sides.append([result, args, getattr(holder, "__self__", None), np.random.random()])
        _assert_alike(sides[1], sides[0], f"call {k}", frozenset())
    return "host" if "runs as a host task" in caplog.text else "traced"


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("is_decorated", [True, False], ids=["decorated", "called"])
def test_it_matches_or_is_refused(case, is_decorated, caplog):
    with warnings.catch_warnings(action="ignore"):
        found = outcome(case, is_decorated, caplog)
    print(f"\n{'decorated' if is_decorated else 'called'} | {case.split(' | ')[0]} | {' '.join(str(found).split())}")
    reason = next((reasons[not is_decorated] for part, reasons in REFUSED.items() if part in case), None)
    assert reason in str(found) if reason else found in ("traced", "host")
