"""Scores texts with a sequence classifier of one or two logits."""

import threading
from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification

from tiltyard.errors import TiltyardError
from tiltyard.modeling.loading import load_config, load_model
from tiltyard.modeling.padding import Padder
from tiltyard.modeling.tokenizer import load_tokenizer

GPT2_WINDOW = 256  # what Chaiverse's reward models read
LONGEST_WINDOW = 8192  # for models that state no limit, or one that would take too much memory
_PASS_TOKENS = 9000  # of all texts in one pass


class Classifier:
    def __init__(self, folder: Path) -> None:
        if (labels := load_config(folder).num_labels) not in (1, 2):
            raise TiltyardError(f"a reward model must have one or two logits, and this one has {labels}")
        self._model = load_model(AutoModelForSequenceClassification, folder)
        self._config = self._model.config.get_text_config()
        self._config.use_cache = False
        self._tokenizer = load_tokenizer(folder)
        self._tokenizer.truncation_side = "left"
        self._padder = Padder(self._model)
        self._lock = threading.Lock()
        self._pass_tokens = _PASS_TOKENS
        self.window = self._window()

    def reserve(self, texts: int, tokens: int) -> None:
        """Run a pass of this size, whose GPU memory torch then keeps, and split any later pass that is larger."""
        row = self._encode("a " * tokens)
        rows = [row] * min(texts, _PASS_TOKENS // len(row))
        self._logits([rows[0][1:], *rows[1:]])  # padding brings in the attention mask, as real texts do
        self._pass_tokens = len(rows) * len(row)

    def score(self, texts: Sequence[str]) -> list[float]:
        """The last logit of each text, read on its last `window` tokens."""
        distinct = list(dict.fromkeys(texts))
        if not distinct:
            return []
        with self._lock:
            rows = [self._encode(text) for text in distinct]
            size = max(1, self._pass_tokens // max(map(len, rows)))
            logits = torch.cat([self._logits(rows[at : at + size]) for at in range(0, len(rows), size)])
        if not logits.isfinite().all():
            raise TiltyardError("the reward model's scores are not finite")
        scores = dict(zip(distinct, logits.tolist(), strict=True))
        return [scores[text] for text in texts]

    @torch.inference_mode()
    def _logits(self, rows: list[list[int]]) -> torch.Tensor:
        batch = self._padder.batch([{"input_ids": ids, "attention_mask": [1] * len(ids)} for ids in rows])
        return self._model(**batch).logits[:, -1]

    def _encode(self, text: str) -> list[int]:
        ids = self._tokenizer.encode(text, truncation=True, max_length=self.window)
        if ids[:2] == [self._tokenizer.bos_token_id] * 2:
            return ids[1:]
        return ids or [self._tokenizer.eos_token_id or 0]

    def _window(self) -> int:
        positions = getattr(self._config, "max_position_embeddings", None) or LONGEST_WINDOW
        # RoBERTa and its kin number their positions from just past the pad id.
        table = getattr(getattr(self._model.base_model, "embeddings", None), "position_embeddings", None)
        if (padding_index := getattr(table, "padding_idx", None)) is not None:
            positions -= padding_index + 1
        longest = GPT2_WINDOW if self._config.model_type == "gpt2" else LONGEST_WINDOW
        return int(min(positions, longest, self._tokenizer.model_max_length))
