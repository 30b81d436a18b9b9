import numpy as np
import pytest

import ge
from ge.zoo import Sampler

NOTHING = np.empty(0, np.int32)
PLACES = [0, 255, 256, 699]  # at the edges of the blocks that a draw goes through


def logits_of(probabilities):
    logits = np.full(700, -np.inf, np.float32)
    logits[PLACES] = np.log(probabilities) + 5
    return logits


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [0.1, 0.4, 0.2, 0.3]),
        ({"temperature": 0.5}, [0.01, 0.16, 0.04, 0.09]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-20}, [0, 1, 0, 0]),
        ({"top_k": 2}, [0, 0.4, 0, 0.3]),
        ({"top_k": 10**6}, [0.1, 0.4, 0.2, 0.3]),
        ({"top_p": 0.75}, [0, 0.4, 0.2, 0.3]),
        ({"min_p": 0.6}, [0, 0.4, 0, 0.3]),
        ({"top_p": 1e-9}, [0, 1, 0, 0]),
        ({"top_k": 3, "top_p": 0.75}, [0, 0.4, 0, 0.3]),
    ],
)
def test_tokens_come_with_their_probabilities(settings, weights):
    sampler, logits = Sampler(**settings, seed=0), logits_of([0.1, 0.4, 0.2, 0.3])
    counts = np.bincount([sampler(logits, NOTHING) for _ in range(1500)], minlength=700)
    assert np.flatnonzero(counts).tolist() == [place for place, weight in zip(PLACES, weights, strict=True) if weight]
    np.testing.assert_allclose(counts[PLACES] / 1500, np.array(weights) / sum(weights), atol=0.04)


def test_a_seed_repeats_its_draws():
    def draws(seed):
        sampler = Sampler(top_p=0.9, seed=seed)
        return [sampler(np.zeros(1000, np.float32), NOTHING) for _ in range(8)]

    assert draws(1) == draws(1) != draws(2)


def test_the_repetition_penalty_lowers_either_sign_once():
    sampler = Sampler(temperature=0, repetition_penalty=2)
    assert sampler(np.float32([4, 3, 1]), np.array([0])) == 1
    assert sampler(np.float32([4, 1.5, 1]), np.array([0, 0])) == 0
    assert sampler(np.float32([-2, -3, -5]), np.array([0])) == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("temperature", value) for value in (-1, np.nan, np.inf, "1")],
        *[("top_k", -1), ("top_k", 1.5), ("top_p", 0), ("top_p", 1.1), ("repetition_penalty", 0), ("seed", -1)],
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ge.GEError, match=f"{name} is"):
        Sampler(**{name: value})


def test_a_nan_is_an_error_rather_than_a_token():
    with pytest.raises(ge.GEError, match="logit of nan"):
        Sampler()(np.float32([1, np.nan]), NOTHING)
