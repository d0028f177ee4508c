"""Formats a conversation and cuts it to a window of tokens.

The text is cut first and encoded afterwards, so the ids always spell the text that the answer shows.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate

from tiltyard.errors import InputError
from tiltyard.modeling.vocabulary import CHARACTERS_PER_TOKEN, UNSETTLED_TOKENS, Encoded, Vocabulary
from tiltyard.submission.chat import ChatRequest
from tiltyard.submission.templates import Formatter, render, render_turn

# How many characters to try putting back when a cut leaves the window short.
REFILL_CHARACTERS = 16


class PromptBuilder:
    def __init__(self, formatter: Formatter, vocabulary: Vocabulary, window: int) -> None:
        self._formatter = formatter
        self._vocabulary = vocabulary
        self._window = window

    def build(self, chat: ChatRequest) -> Encoded:
        response = render(self._formatter.response_template, chat)
        memory = self._fit_memory(render(self._formatter.memory_template, chat), response)
        characters = (self._window + UNSETTLED_TOKENS) * CHARACTERS_PER_TOKEN
        while True:
            parts, is_whole = self._newest_parts(chat, characters)
            encoded = self._vocabulary.encode(memory + "".join(parts) + response)
            if is_whole or len(encoded.ids) > self._window + UNSETTLED_TOKENS:
                break
            characters *= 2
        if len(encoded.ids) <= self._window:
            return encoded
        body = "".join(parts)
        cut, encoded = self._cut_start(memory, body, response, encoded)
        if self._formatter.truncate_by_message:
            has_prompt = len(parts) > len(chat.chat_history)
            turn_starts = list(accumulate(map(len, parts[:-1])))
            if not (has_prompt and cut <= len(parts[0])):
                return self._whole_turns(memory, body, response, [at for at in turn_starts if at >= cut]) or encoded
        return encoded

    def _fit_memory(self, memory: str, response: str) -> str:
        """At most half the window, and less where the response template needs the room."""
        if len(self._vocabulary.head(response, self._window + 1).ids) > self._window:
            raise InputError(f"response_template alone is longer than the window of {self._window} tokens")
        tokens = self._window // 2
        while memory := self._vocabulary.head(memory, tokens).text:
            excess = max(
                len(self._vocabulary.encode(memory).ids) - self._window // 2,
                len(self._vocabulary.encode(memory + response).ids) - self._window,
            )
            if excess <= 0:
                break
            tokens = max(0, tokens - excess)
        return memory

    def _newest_parts(self, chat: ChatRequest, characters: int) -> tuple[list[str], bool]:
        """The last characters of the prompt and turns, oldest first, and whether that is all of them."""
        parts: list[str] = []
        for part in self._parts_newest_first(chat):
            parts.append(part[-characters:])
            characters -= len(part)
            if characters <= 0:
                break
        return parts[::-1], characters > 0

    def _parts_newest_first(self, chat: ChatRequest) -> Iterator[str]:
        for turn in reversed(chat.chat_history):
            yield render_turn(self._formatter, chat, turn)
        yield render(self._formatter.prompt_template, chat)

    def _cut_start(self, memory: str, body: str, response: str, encoded: Encoded) -> tuple[int, Encoded]:
        """Drop the least of the body's start that makes the input fit."""
        cut = 0
        while (excess := len(encoded.ids) - self._window) > 0:
            # A start token that was added also begins at 0, but is no part of the body.
            first = max(bisect_left(encoded.starts, len(memory)), int(encoded.starts[:2] == [0, 0]))
            kept = min(first + excess, len(encoded.ids) - 1)
            cut = min(len(body), cut + max(1, encoded.starts[kept] - len(memory)))
            encoded = self._vocabulary.encode(memory + body[cut:] + response)
        if len(encoded.ids) == self._window:
            return cut, encoded
        # The cut took more than it had to, or a token now spans it.
        for earlier in range(cut, max(0, cut - REFILL_CHARACTERS), -1):
            text = memory + body[earlier:] + response
            joined, apart = self._vocabulary.encode(text), self._vocabulary.encode_apart(text, len(memory))
            if len(joined.ids) <= self._window and self._window in (len(joined.ids), len(apart.ids)):
                return earlier, joined if len(joined.ids) == self._window else apart
        return cut, encoded

    def _whole_turns(self, memory: str, body: str, response: str, turn_starts: list[int]) -> Encoded | None:
        """None when even the newest turn is too long: its end is worth more than no turn at all."""
        inputs = (self._vocabulary.encode(memory + body[start:] + response) for start in turn_starts)
        return next((encoded for encoded in inputs if len(encoded.ids) <= self._window), None)
