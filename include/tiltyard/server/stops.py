"""Where a reply ends."""

from collections.abc import Sequence
from functools import cached_property

from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.server.engine import Sampling
from tiltyard.submission.generation import MAX_STOP_LENGTH


def end_ids(vocabulary: Vocabulary, *configured: int | list[int] | None) -> set[int]:
    """The tokenizer's end token and the configs'. Chat models often name their end of turn only in a config."""
    named = [vocabulary.end_id, *configured]
    return {token for ids in named if ids is not None for token in (ids if isinstance(ids, list) else [ids])}


class Stops:
    def __init__(self, sampling: Sampling, vocabulary: Vocabulary, end_ids: set[int]) -> None:
        self._vocabulary = vocabulary
        self.words = sampling.stop
        self.token_ids = vocabulary.special_ids(self.words) | (set() if sampling.ignore_eos else end_ids)

    def reached(self, ids: Sequence[int]) -> bool:
        if ids[-1] in self.token_ids:
            return True
        if not self.words:
            return False
        text = self._vocabulary.decode_continuation(ids)
        return any(word in text for word in self.words)

    def settled(self, ids: Sequence[int]) -> str:
        """The start of the reply that no later token can take back, which may therefore be streamed."""
        text = self._before_stop(ids)
        openings = (at for at in range(max(0, len(text) - MAX_STOP_LENGTH), len(text)) if text[at:] in self._beginnings)
        return self._vocabulary.without_special_tokens(text[: next(openings, len(text))])

    @cached_property
    def _beginnings(self) -> set[str]:
        words = (*self.words, *self._vocabulary.special_tokens)
        return {word[:length] for word in words for length in range(1, len(word))}

    def reply(self, ids: Sequence[int]) -> str:
        """The text before the earliest stop, which may span tokens or lie inside one."""
        return self._vocabulary.without_special_tokens(self._before_stop(ids))

    def _before_stop(self, ids: Sequence[int]) -> str:
        kept = ids[:-1] if ids[-1] in self.token_ids else ids
        text = self._vocabulary.decode_continuation(kept)
        if text.endswith("\ufffd") and self._vocabulary.ends_inside_character(kept):
            text = text[:-1]
        return text[: min((text.index(word) for word in self.words if word in text), default=len(text))]
