import math

import pytest
import torch

from tiltyard.errors import TiltyardError
from tiltyard.server.engine import Sampling
from tiltyard.server.engines.transformers.sampler import Sampler

PROBABILITIES = [0.15, 0.5, 0.05, 0.3]
ROWS = 4000


def draw(said=(), probabilities=PROBABILITIES, **sampling):
    sampler = Sampler(Sampling(max_tokens=1, seed=0, **sampling), torch.device("cpu"))
    return sampler.draw(torch.tensor(probabilities).log().expand(ROWS, -1) + 30, [list(said)] * ROWS)


@pytest.mark.parametrize(
    ("sampling", "weights"),
    [
        ({"top_k": 0}, PROBABILITIES),
        ({"top_k": -1}, PROBABILITIES),
        ({"top_k": 10**30}, PROBABILITIES),
        ({"top_k": 2}, [0, 0.5, 0, 0.3]),
        ({"top_p": 0.85}, [0.15, 0.5, 0, 0.3]),
        ({"top_p": 1e-300}, [0, 1, 0, 0]),
        ({"top_k": 2, "top_p": 0.6}, [0, 1, 0, 0]),
        ({"min_p": 0.4}, [0, 0.5, 0, 0.3]),
        ({"min_p": 1}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, [p**2 for p in PROBABILITIES]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-300}, [0, 1, 0, 0]),
        ({"temperature": 2e-5}, [0, 1, 0, 0]),
        ({"temperature": 1e300}, [1, 1, 1, 1]),
        ({"said": [1, 1], "presence_penalty": 1}, [0.15, 0.5 / math.e, 0.05, 0.3]),
        ({"said": [1, 1], "frequency_penalty": 1}, [0.15, 0.5 / math.e**2, 0.05, 0.3]),
        ({"said": [2], "frequency_penalty": -2}, [0.15, 0.5, 0.05 * math.e**2, 0.3]),
    ],
)
def test_tokens_follow_the_settings(sampling, weights):
    tokens, _ = draw(**sampling)
    assert set(tokens) == {token for token, weight in enumerate(weights) if weight}
    shares = [tokens.count(token) / ROWS for token in range(4)]
    assert shares == pytest.approx([weight / sum(weights) for weight in weights], abs=0.03)


def test_log_probabilities_are_the_models_own():
    tokens, logprobs = draw(said=[1], temperature=3, top_k=3, presence_penalty=2)
    assert logprobs == pytest.approx([math.log(PROBABILITIES[token]) for token in tokens], abs=1e-4)


def test_a_model_that_gives_nan_fails_even_when_greedy():
    with pytest.raises(TiltyardError, match="not finite"):
        draw(probabilities=[math.nan, 0.5], temperature=0)
