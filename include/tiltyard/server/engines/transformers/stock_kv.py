"""Decodes with the model's own attention and cache: one prefill, then a copy of the cache for each candidate."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import PreTrainedModel

from tiltyard.modeling.lora import ALL_ROWS, Adapter, LoraHooks


@dataclass
class Rows:
    cache: Any = None
    candidates: list[int] = field(default_factory=list)
    adapter: Adapter | None = None


class StockDecoder:
    def __init__(self, model: PreTrainedModel) -> None:
        self._model, self.lora = model, LoraHooks(model)
        accepted = inspect.signature(model.forward).parameters
        self._last_logits_only = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}
        self._cache_name = "cache_params" if "cache_params" in accepted else "past_key_values"

    def prefill(
        self, prompt_ids: Sequence[int], room: int, adapter: Adapter | None = None
    ) -> tuple[Rows, torch.Tensor, int]:
        rows = Rows(adapter=adapter)
        return rows, self._forward(rows, [list(prompt_ids)]), 0

    def step(self, requests: Sequence[tuple[Rows, list[int], list[int]]]) -> Sequence[torch.Tensor]:
        """Requests take turns, a token at a time."""
        return [self._step(*request) for request in requests]

    def _step(self, rows: Rows, candidates: list[int], tokens: list[int]) -> torch.Tensor:
        if candidates != rows.candidates:
            # At the first step every candidate continues the prompt's one row.
            kept = [rows.candidates.index(number) if rows.candidates else 0 for number in candidates]
            rows.cache.reorder_cache(torch.tensor(kept, device=self._model.device))
            rows.candidates = candidates
        return self._forward(rows, [[token] for token in tokens])

    def _forward(self, rows: Rows, tokens: list[list[int]]) -> torch.Tensor:
        ids = torch.tensor(tokens, device=self._model.device)
        with self.lora.applying([(rows.adapter, ALL_ROWS)]):
            output = self._model(ids, use_cache=True, **{self._cache_name: rows.cache}, **self._last_logits_only)
        rows.cache = output[self._cache_name]
        return output.logits[:, -1]
