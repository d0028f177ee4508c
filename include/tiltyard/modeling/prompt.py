"""Formats a conversation and cuts it to a window of tokens.

The text is cut first and encoded afterwards, so the ids always spell the text that the answer shows.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from tiltyard.errors import ContextExceeded, InputError
from tiltyard.modeling.vocabulary import CHARACTERS_PER_TOKEN, UNSETTLED_TOKENS, Encoded, Vocabulary
from tiltyard.submission.chat import Part
from tiltyard.submission.messages import Conversation, Message, paragraphs
from tiltyard.submission.templates import Formatter, Transcript

# How many characters to try putting back when a cut leaves the window short.
REFILL_CHARACTERS = 16


@dataclass(frozen=True)
class Prompt(Encoded):
    """A model's input, and what was cut to make it fit."""

    dropped_turns: int = 0
    truncated: tuple[Part, ...] = ()

    @classmethod
    def of(cls, encoded: Encoded, dropped_turns: int = 0, **was_cut: bool) -> "Prompt":
        parts: tuple[Part, ...] = ("memory", "prompt", "last_message")
        return cls(encoded.text, encoded.ids, encoded.starts, dropped_turns, tuple(filter(was_cut.get, parts)))


def overflow(window: int) -> ContextExceeded:
    return ContextExceeded(
        f"the system prompt and the last message do not fit the prompt's context of {window} tokens, which the "
        "submission's max_input_tokens sets",
        window,
    )


def setting_tokens(vocabulary: Vocabulary, system_prompt: str, window: int) -> int:
    """How long the text that opens a crowded prompt may be: the submission's own part, and half of what that leaves."""
    own = len(vocabulary.head(system_prompt, window).ids) if system_prompt else 0
    return own + (window - own) // 2


class PromptBuilder:
    def __init__(self, formatter: Formatter, vocabulary: Vocabulary, window: int, system_prompt: str = "") -> None:
        self._formatter = formatter
        self._vocabulary = vocabulary
        self._window = window
        self._system_prompt = system_prompt
        self._tokens = vocabulary.marker_tokens_in("\n".join(formatter.templates.values()))

    def build(self, chat: Conversation, keep_whole: bool = False) -> Prompt:
        """With `keep_whole`, only old turns may go. Otherwise it cuts by Chaiverse's rules."""
        transcript, whole_memory = self._opening(chat, chat.memory, keep_whole)
        response = transcript.part(self._formatter.response_template)
        if len(self._vocabulary.head(response, self._window + 1).ids) > self._window:
            raise InputError(f"response_template alone is longer than the window of {self._window} tokens")
        if keep_whole and len(self._vocabulary.head(whole_memory + response, self._window + 1).ids) > self._window:
            raise overflow(self._window)
        memory = whole_memory if keep_whole else self._fit_memory(chat, whole_memory, response)
        encoded, whole_parts = self._fill(transcript, chat, memory, response)
        lost = max(0, len(chat.messages) - whole_parts)
        is_last_cut = lost > 0 and not whole_parts
        if keep_whole and is_last_cut:
            raise overflow(self._window)
        is_prompt_cut = bool(chat.prompt) and whole_parts <= len(chat.messages)
        return Prompt.of(
            encoded, lost - is_last_cut, memory=memory != whole_memory, prompt=is_prompt_cut, last_message=is_last_cut
        )

    def _opening(self, chat: Conversation, memory: str, keep_whole: bool = False) -> tuple[Transcript, str]:
        """A format that has no place for the memory gets a system prompt as a turn."""
        is_written = self._formatter.writes_memory
        system = paragraphs(self._system_prompt, memory if is_written or keep_whole else "")
        transcript = Transcript(
            self._formatter, chat.model_copy(update={"memory": system}), self._tokens, self._vocabulary.defuse
        )
        opening = transcript.part(self._formatter.memory_template)
        if system and not is_written:
            opening += transcript.turn(Message.model_construct(role="system", content=system))
        return transcript, opening

    def _fit_memory(self, chat: Conversation, memory: str, response: str) -> str:
        """Less than its share where the response template needs the room."""
        own = self._opening(chat, "")[1] if self._system_prompt else ""
        tokens = share = setting_tokens(self._vocabulary, own, self._window)
        while memory := self._vocabulary.head(memory, tokens).text:
            excess = max(
                len(self._vocabulary.encode(memory).ids) - share,
                len(self._vocabulary.encode(memory + response).ids) - self._window,
            )
            if excess <= 0:
                break
            tokens = max(0, tokens - excess)
        return memory

    def _fill(self, transcript: Transcript, chat: Conversation, memory: str, response: str) -> tuple[Encoded, int]:
        """The input, and how many of the newest parts it has whole. The parts are the prompt and the turns."""
        characters = (self._window + UNSETTLED_TOKENS) * CHARACTERS_PER_TOKEN
        while True:
            parts, is_whole = self._newest_parts(transcript, chat, characters)
            encoded = self._vocabulary.encode(memory + "".join(parts) + response)
            if is_whole or len(encoded.ids) > self._window + UNSETTLED_TOKENS:
                break
            characters *= 2
        if len(encoded.ids) <= self._window:
            return encoded, len(parts)
        body = "".join(parts)
        cut, encoded = self._cut_start(memory, body, response, encoded)
        starts = [at for at in accumulate(map(len, parts[:-1])) if at >= cut]
        is_in_prompt = len(parts) > len(chat.messages) and cut <= len(parts[0])
        if not self._formatter.truncate_by_message or is_in_prompt:
            return encoded, len(starts)
        for dropped, start in enumerate(starts):
            if len((by_turns := self._vocabulary.encode(memory + body[start:] + response)).ids) <= self._window:
                return by_turns, len(starts) - dropped
        return encoded, len(starts)  # the end of the newest turn is worth more than no turn at all

    def _newest_parts(self, transcript: Transcript, chat: Conversation, characters: int) -> tuple[list[str], bool]:
        """The last characters of the prompt and turns, oldest first, and whether that is all of them."""
        parts: list[str] = []
        for part in self._parts_newest_first(transcript, chat):
            parts.append(part[-characters:])
            characters -= len(part)
            if characters <= 0:
                break
        return parts[::-1], characters > 0

    def _parts_newest_first(self, transcript: Transcript, chat: Conversation) -> Iterator[str]:
        yield from map(transcript.turn, reversed(chat.messages))
        yield transcript.part(self._formatter.prompt_template)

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
