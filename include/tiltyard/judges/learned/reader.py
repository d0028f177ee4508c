"""The frozen base model, which turns a reply into numbers."""

import logging
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from transformers.utils.logging import disable_progress_bar

from tiltyard.errors import InputError, TiltyardError
from tiltyard.judges.learned.features import Reading, Reply
from tiltyard.modeling import cpu_kernels
from tiltyard.modeling.loading import load_config, load_first_layers
from tiltyard.modeling.tokenizer import load_tokenizer
from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.validation import one_line

log = logging.getLogger(__name__)

DEPTH = 0.4  # the share of its layers that is run. Later ones are about the next token, and less about the text
CONTEXT_TOKENS, FIRST_TOKENS, LAST_TOKENS = 64, 96, 32
OPENING_TOKENS = 16  # how a reply begins says much, and a mean over all of it would lose that
_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 1_024, 16_384
_LOGGED_EVERY = 500


class _Row(NamedTuple):
    ids: list[int]
    start: int  # of the reply
    reply_tokens: int  # before it was cut


class Reader:
    """Any number of heads and threads can share one."""

    def __init__(self, folder: Path) -> None:
        disable_progress_bar()  # its lines would fill the task's log
        try:
            config = load_config(folder)
            if config.is_encoder_decoder:
                raise TiltyardError("it has both an encoder and a decoder")
            self._vocabulary = Vocabulary(load_tokenizer(folder))
            self._model = load_first_layers(folder, max(1, round(DEPTH * config.get_text_config().num_hidden_layers)))
        except Exception as error:  # each file format's reader raises its own kind
            raise InputError(f"cannot load the judge's base model: {one_line(error)}") from error
        on_cpu = self._model.device.type == "cpu"
        if on_cpu:
            cpu_kernels.tune_classifier(self._model)
        self._batch_tokens = _CPU_BATCH_TOKENS if on_cpu else _GPU_BATCH_TOKENS
        self._lock = threading.Lock()
        self._start = self._vocabulary.encode("").ids
        self._cue, self._closing = self._ids("\n\nAssistant:"), self._ids("\n\nUser:")

    def read(self, reply: Reply) -> Reading:
        """Alone, since the other rows of a batch would change its last digits."""
        return self._run([self._row(reply)])[0]

    def read_all(self, replies: Sequence[Reply]) -> Iterator[tuple[Reply, Reading]]:
        """In batches of like length, the longest first."""
        rows = sorted(((reply, self._row(reply)) for reply in replies), key=lambda each: -len(each[1].ids))
        done = 0
        while done < len(rows):
            batch, batch_rows = zip(*rows[done : done + self._batch_tokens // len(rows[done][1].ids)], strict=True)
            yield from zip(batch, self._run(batch_rows), strict=True)
            if (done := done + len(batch)) % _LOGGED_EVERY < len(batch):
                log.info("read %d of %d replies", done, len(rows))

    def _ids(self, text: str) -> list[int]:
        return self._vocabulary.encode_as_written(self._vocabulary.defuse(text)).ids

    def _row(self, reply: Reply) -> _Row:
        before = [*self._start, *self._ids(reply.context)[-CONTEXT_TOKENS:], *self._cue]
        ids = self._ids(f" {reply.text}")
        shown = ids[:FIRST_TOKENS] + ids[FIRST_TOKENS:][-LAST_TOKENS:]
        return _Row([*before, *shown, *self._closing], len(before), len(ids))

    @torch.inference_mode()
    def _run(self, rows: Sequence[_Row]) -> list[Reading]:
        width, device = max(len(row.ids) for row in rows), self._model.device
        ids = torch.tensor([row.ids + [0] * (width - len(row.ids)) for row in rows], device=device)
        mask = torch.tensor([[place < len(row.ids) for place in range(width)] for row in rows], device=device)
        with self._lock:
            states = self._model(input_ids=ids, attention_mask=mask.long()).last_hidden_state.float()
        replies = (each[row.start : len(row.ids)] for row, each in zip(rows, states, strict=True))
        means = torch.stack([torch.cat([reply.mean(0), reply[:OPENING_TOKENS].mean(0)]) for reply in replies])
        if not (means := means.half().cpu()).isfinite().all():
            raise TiltyardError("the states of the judge's base model are not finite")
        return [
            Reading(tokens=row.reply_tokens, states=mean.numpy().tobytes())
            for row, mean in zip(rows, means, strict=True)
        ]
