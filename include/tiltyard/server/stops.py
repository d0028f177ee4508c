"""Where a reply ends, and which of it is the answer. Every engine reads its tokens through a `Reply`."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean

from tiltyard.modeling.grammar import Grammar
from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.server.engine import Candidate, FinishReason, Sampling


def end_ids(vocabulary: Vocabulary, *configured: int | list[int] | None) -> set[int]:
    """The tokenizer's end token and the configs'. Chat models often name their end of turn only in a config."""
    named = [vocabulary.end_id, *configured]
    return {token for ids in named if ids is not None for token in (ids if isinstance(ids, list) else [ids])}


class Stops:
    """Of one request."""

    def __init__(self, sampling: Sampling, vocabulary: Vocabulary, end_ids: set[int]) -> None:
        self.sampling, self.vocabulary = sampling, vocabulary
        words = (*sampling.stop, *sampling.reasoning.answer_ends)
        self.words = () if sampling.grammar else words  # one inside a string would leave the JSON open
        self.token_ids = vocabulary.special_ids(words) | (set() if sampling.ignore_eos else end_ids)

    def first_in(self, text: str) -> int | None:
        return min((text.index(word) for word in self.words if word in text), default=None)

    def settled(self, text: str) -> str:
        """Without an end that could still become a stop word, a special token or a mark of thoughts."""
        starts = range(max(0, len(text) - self._longest), len(text))
        return text[: next((at for at in starts if text[at:] in self._beginnings), len(text))]

    @cached_property
    def _beginnings(self) -> set[str]:
        marks = (mark for span in self.sampling.reasoning.thoughts for mark in (span.opening, *span.closings))
        words = (*self.words, *marks, *self.vocabulary.special_tokens)
        return {word[:length] for word in words for length in range(1, len(word))}

    @cached_property
    def _longest(self) -> int:
        return max(map(len, self._beginnings), default=0)


class Reply:
    """One candidate, as its tokens arrive. Each is decoded once, so a long reply costs no more a token than a short."""

    def __init__(self, stops: Stops) -> None:
        self.ids: list[int] = []
        self.finish_reason: FinishReason | None = None
        self._stops, self._vocabulary, self._sampling = stops, stops.vocabulary, stops.sampling
        self._logprobs: list[float] = []
        self._text, self._decoded = "", 0  # of so many tokens; no later one can change it
        self._parts = self._sampling.reasoning.split("")
        self._thoughts_end, self._answer_start = 0, 0  # in characters, and in tokens
        self._constrained_from = 0  # in characters
        self._calls_start: int | None = None  # in the answer

    def extend(self, ids: Sequence[int], logprobs: Sequence[float]) -> None:
        is_constrained, split = self.grammar is not None, self._sampling.reasoning.split
        self.ids += ids
        self._logprobs += logprobs
        has_stopped = self.ids[-1] in self._stops.token_ids
        parts = split(text := self._read(len(self.ids) - has_stopped))
        # gpt-oss ends its thoughts with the token that ends its turns.
        if has_stopped and any(self._vocabulary.decode(self.ids[-1:]) in closing for closing in parts.awaited):
            has_stopped, parts = False, split(text := self._read(len(self.ids)))
        if parts.thoughts_end > self._thoughts_end:
            self._thoughts_end, self._answer_start = parts.thoughts_end, self._tokens_up_to(parts.thoughts_end)
        if is_constrained:
            parts = replace(parts, answer=text[self._constrained_from :].lstrip(), is_unsure=False)
        else:  # the token that ends the thoughts may hold more, which no grammar has seen
            self._constrained_from = len(text)
        reader = self._sampling.call_reader
        start = self._calls_start = reader.start(parts.answer) if reader else None
        is_in_a_mark = parts.is_unsure and parts.answer.strip()
        prose = reader.prose(parts.answer[:start]) if reader else parts.answer  # a line break may lead to a call
        if not is_in_a_mark and (stop := self._stops.first_in(prose)) is not None:
            has_stopped, parts, self._calls_start = True, replace(parts, answer=parts.answer[:stop]), None
        elif reader and start is not None and not is_constrained:
            has_stopped |= reader.is_over(parts.answer[start:])
        self._parts = parts
        self.finish_reason = "stop" if has_stopped else "length" if self.room <= 0 else None

    @property
    def room(self) -> int:
        """How many more tokens it may have."""
        room, most = self._sampling.max_tokens - len(self.ids), self._sampling.answer_tokens
        return room if most is None or self._parts.awaited else min(room, self._answer_start + most - len(self.ids))

    @property
    def grammar(self) -> Grammar | None:
        """Which its next token must follow. Its thoughts are free."""
        return None if self._parts.awaited else self._sampling.grammar

    @property
    def next_stops(self) -> tuple[str, ...]:
        """The words after which it may be over, or have other stops."""
        return self._parts.awaited or self._stops.words

    @property
    def is_all_answer(self) -> bool:
        """So that any stop word in it has ended it."""
        parts = self._parts
        return not (parts.is_marked or (parts.is_unsure and parts.answer.strip()) or self._sampling.call_reader)

    def settled(self) -> tuple[str, str]:
        """The starts of its answer and its thoughts that no later token can take back, which may be streamed."""
        parts = self._parts
        thoughts = self._stops.settled(parts.thoughts).rstrip() if parts.awaited else parts.thoughts
        answer = "" if parts.is_unsure else self._stops.settled(parts.answer[: self._calls_start])
        if reader := self._sampling.call_reader:
            answer = reader.prose(answer)
        return self._shown(answer), self._vocabulary.without_special_tokens(thoughts)

    def candidate(self) -> Candidate:
        parts, reader, start = self._parts, self._sampling.call_reader, self._calls_start
        was_cut = self.finish_reason == "length"
        calls = reader.calls(parts.answer[start:], was_cut) if reader and start is not None else []
        answer = parts.answer
        if reader:  # what only looked like a call is text, and ends at a stop word
            answer = answer[:start].rstrip() if calls else answer[: self._stops.first_in(answer)]
        return Candidate(
            text="" if was_cut and parts.is_marked and parts.is_unsure else self._shown(answer),
            token_ids=self.ids,
            mean_logprob=fmean(self._logprobs[self._answer_start :] or self._logprobs),
            finish_reason=self.finish_reason or "stop",
            reasoning=self._vocabulary.without_special_tokens(parts.thoughts),
            tool_calls=tuple(calls),
        )

    def _shown(self, answer: str) -> str:
        """Under a grammar, what looks like a special token is a string's own text."""
        return answer if self._sampling.grammar else self._vocabulary.without_special_tokens(answer)

    def _read(self, count: int) -> str:
        text = self._text
        if new := self.ids[self._decoded : count]:
            text += (added := self._vocabulary.decode_continuation(new))
            if self._vocabulary.ends_between_characters(new, added):
                self._text, self._decoded = text, count
            elif text.endswith("\ufffd") and self._vocabulary.ends_inside_character(new):
                text = text[:-1]
        return text

    def _tokens_up_to(self, characters: int) -> int:
        decode = self._vocabulary.decode_continuation
        return bisect_left(range(len(self.ids)), characters, key=lambda count: len(decode(self.ids[:count])))
