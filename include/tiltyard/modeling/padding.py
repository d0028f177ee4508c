"""Pads rows of token ids so that a sequence classifier scores each as it would alone."""

from collections.abc import Mapping, Sequence
from itertools import count

import torch
from transformers import PreTrainedModel

Row = Mapping[str, list[int]]  # `input_ids`, and whatever else the model takes for each token


class Padder:
    def __init__(self, model: PreTrainedModel) -> None:
        self._config, self._device = model.config.get_text_config(), model.device
        pad_id = getattr(self._config, "pad_token_id", None)
        self._pad_id = pad_id if pad_id in range(self._config.vocab_size) else None

    def batch(self, rows: Sequence[Row]) -> dict[str, torch.Tensor]:
        # A decoder is read at its last token that is not the config's pad, so that id must do the padding, whatever
        # the tokenizer says. Where the config has none, any id will do that ends no row.
        last_ids = {row["input_ids"][-1] for row in rows}
        unused = next(token for token in count() if token not in last_ids)
        pad_id = self._config.pad_token_id = unused if self._pad_id is None else self._pad_id
        return {
            name: torch.nn.utils.rnn.pad_sequence(
                [torch.tensor(row[name]) for row in rows],
                batch_first=True,
                padding_value=pad_id if name == "input_ids" else 0,
            ).to(self._device)
            for name in rows[0]
        }
