"""Draws the next token of all of a request's candidates at once, in vLLM's order of operations."""

from collections.abc import Sequence

import numpy as np
import torch
from llguidance import LLMatcher

from tiltyard.errors import TiltyardError
from tiltyard.modeling.grammar import unenforced
from tiltyard.server.engine import Sampling

GREEDY_BELOW = 1e-5  # dividing by less overflows
HOTTEST = 1e6  # as good as uniform, and still a float32


class Sampler:
    def __init__(self, sampling: Sampling, device: torch.device, prompt_ids: Sequence[int] = ()) -> None:
        self._sampling = sampling
        self._in_prompt = torch.tensor(sorted(set(prompt_ids)), dtype=torch.long, device=device)
        self._generator = torch.Generator(device)
        if sampling.seed is None:
            self._generator.seed()
        else:
            self._generator.manual_seed(sampling.seed)

    def draw(
        self, logits: torch.Tensor, replies: list[list[int]], matchers: Sequence[LLMatcher | None] = ()
    ) -> tuple[list[int], list[float]]:
        """A token for each row, and its log-probability under the model. `replies` are the rows' tokens so far.

        A row that has a matcher gets a token that its grammar allows, and the matcher moves on.
        """
        logits = logits.float()
        normalizer = logits.logsumexp(-1, keepdim=True)
        if not normalizer.isfinite().all():
            raise TiltyardError("the model's logits are not finite")
        scores = self._penalized(logits, replies)
        if any(matchers):
            scores = scores.where(_allowed(matchers, scores.shape[1]).to(scores.device), -torch.inf)
        is_greedy = self._sampling.temperature < GREEDY_BELOW
        tokens = scores.argmax(-1, keepdim=True) if is_greedy else self._sample(scores)
        drawn = tokens.flatten().tolist()
        for matcher, token in zip(matchers, drawn, strict=False):
            if matcher and not matcher.consume_token(token):
                raise unenforced(matcher)
        return drawn, (logits.gather(1, tokens) - normalizer).flatten().tolist()

    def _penalized(self, logits: torch.Tensor, replies: list[list[int]]) -> torch.Tensor:
        if (penalty := self._sampling.repetition_penalty) != 1:
            so_far = torch.tensor(replies, dtype=torch.long, device=logits.device)
            seen = torch.cat([self._in_prompt.expand(len(logits), -1), so_far], dim=1)
            scores = logits.gather(1, seen)
            logits = logits.scatter(1, seen, torch.where(scores > 0, scores / penalty, scores * penalty).nan_to_num())
        presence, frequency = self._sampling.presence_penalty, self._sampling.frequency_penalty
        if not (presence or frequency) or not replies[0]:
            return logits
        said = torch.tensor(replies, device=logits.device)
        counts = torch.zeros_like(logits).scatter_add_(1, said, torch.ones_like(said, dtype=logits.dtype))
        return logits - frequency * counts - presence * (counts > 0)

    def _sample(self, scores: torch.Tensor) -> torch.Tensor:
        sampling = self._sampling
        tokens = None
        if 0 < sampling.top_k < scores.shape[1]:
            scores, tokens = scores.topk(sampling.top_k)
        elif sampling.top_p < 1:
            scores, tokens = scores.sort(descending=True)
        # Each token's probability as a share of the likeliest one's.
        weights = ((scores - scores.amax(-1, keepdim=True)) / min(sampling.temperature, HOTTEST)).exp()
        weights.masked_fill_(weights < sampling.min_p, 0)
        if sampling.top_p < 1:
            total = weights.cumsum(-1)
            weights[:, 1:].masked_fill_(total[:, :-1] >= sampling.top_p * total[:, -1:], 0)
        # One random number a row. torch.multinomial draws one for each token, which takes fifty times as long.
        total = weights.cumsum(-1)
        draws = 1 - torch.rand(len(weights), 1, generator=self._generator, device=weights.device)
        chosen = torch.searchsorted(total, draws * total[:, -1:])
        return chosen if tokens is None else tokens.gather(1, chosen)


def _allowed(matchers: Sequence[LLMatcher | None], width: int) -> torch.Tensor:
    """Not by llguidance's own kernel, which torch would first have to compile."""
    mask = np.ones((len(matchers), width), dtype=bool)
    for row, matcher in zip(mask, matchers, strict=True):
        if matcher:
            np.not_equal(np.frombuffer(matcher.compute_logit_bias(), np.uint8, width), 0, out=row)
    return torch.from_numpy(mask)
