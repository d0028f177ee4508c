"""How a model marks the thoughts that come before its answer, and how the two are told apart."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self


class Span(NamedTuple):
    opening: str
    closings: tuple[str, ...]


def _span(opening: str, *closings: str) -> Span:
    return Span(opening, closings)


_HARMONY_HEADERS = ("<|channel|>", "<|start|>assistant<|channel|>")
# No ordinary reply opens with one of these, so they count for every model.
_THOUGHTS = (
    _span("<think>", "</think>"),  # Qwen, DeepSeek, GLM and most others
    _span("[THINK]", "[/THINK]"),  # Magistral
    _span("◁think▷", "◁/think▷"),  # Kimi
    _span("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
    _span("<seed:think>", "</seed:think>"),
    _span("<|channel>thought", "<channel|>"),  # Gemma
    _span("<|START_THINKING|>", "<|END_THINKING|>"),  # Command
    _span("<|begin_of_thought|>", "<|end_of_thought|>"),  # OpenThinker
    _span("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    *(_span(f"{header}analysis<|message|>", "<|end|>") for header in _HARMONY_HEADERS),  # gpt-oss
)
_WRAPPERS = (
    _span("<|open|>response<|sep|>", "<|close|>response<|sep|>"),
    _span("<|START_RESPONSE|>", "<|END_RESPONSE|>"),
    _span("<|begin_of_solution|>", "<|end_of_solution|>"),
    *(_span(f"{header}final<|message|>") for header in _HARMONY_HEADERS),
)
# A user could ask for these in an answer, so they count only for a model whose own files have them.
_IN_PROSE = (
    [_span(f"Here{verb} my thought process:", "Here is my response:", "Here's my response:") for verb in (" is", "'s")],
    [_span("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]")],
)
_THOUGHT_TAG = re.compile(r"<([\w:]{0,20}(?:think|thinking|thought|reasoning)(?::\w{1,20})?)>", re.IGNORECASE)
_WRAPPER_TAG = re.compile(r"<(answer|response|output)>", re.IGNORECASE)


@dataclass(frozen=True)
class Parts:
    thoughts: str = ""
    answer: str = ""
    awaited: tuple[str, ...] = ()  # while the thoughts go on, what would end them
    thoughts_end: int = 0  # in the text
    is_marked: bool = False  # by thoughts, or by a wrapper around the answer
    is_unsure: bool = False  # the answer so far could still become such a mark


@dataclass(frozen=True)
class Reasoning:
    """With no spans, all of a reply is its answer."""

    thoughts: tuple[Span, ...] = ()
    wrappers: tuple[Span, ...] = ()
    declared: Span | None = None  # by the model's own files, which shows that it can think
    opened: Span | None = None  # by the prompt, so that the reply begins inside it

    @classmethod
    def of_model(cls, texts: Iterable[str], response_template: Any = None) -> Self:
        """From its added tokens and templates, and from what its tokenizer tells transformers' own parser."""
        own = "\n".join(texts)
        found = [*_described(response_template), *_tags(_THOUGHT_TAG, own)]
        found += [span for spans in _IN_PROSE if spans[0].opening in own for span in spans]
        declared = next(iter(found or [span for span in _THOUGHTS if span.opening in own]), None)
        wrappers = (*_WRAPPERS, *_tags(_WRAPPER_TAG, own if declared else ""))
        return cls(tuple(dict.fromkeys((*found, *_THOUGHTS))), wrappers, declared)

    @property
    def plain_marks(self) -> set[str]:
        """Those such as `</think>`, which unlike `<|end|>` have no part in a format's turns."""
        marks = (mark for span in (*self.thoughts, *self.wrappers) for mark in (span.opening, *span.closings))
        return {mark for mark in marks if "|" not in mark}

    @property
    def answer_ends(self) -> tuple[str, ...]:
        return tuple(closing for span in self.wrappers for closing in span.closings)

    def after(self, prompt: str) -> Self:
        ending = prompt.rstrip()
        return replace(self, opened=next((span for span in self.thoughts if ending.endswith(span.opening)), None))

    def split(self, text: str) -> Parts:
        """A reply, whole or so far."""
        thoughts: list[str] = []
        rest, opened, end = text, self.opened, 0
        while span := _opening(self.thoughts, rest) or opened:
            rest, opened = rest.lstrip().removeprefix(span.opening), None
            closed = [(rest.index(closing), closing) for closing in span.closings if closing in rest]
            if not closed:
                return Parts(_joined([*thoughts, rest]), awaited=span.closings, is_marked=True)
            at, closing = min(closed)
            thoughts.append(rest[:at])
            end = len(text) - len(rest := rest[at + len(closing) :])
        if wrapper := _opening(self.wrappers, rest):
            rest = rest.lstrip().removeprefix(wrapper.opening)
        head, is_marked = rest.lstrip(), bool(thoughts or wrapper)
        is_unsure = not wrapper and any(span.opening.startswith(head) for span in (*self.thoughts, *self.wrappers))
        return Parts(_joined(thoughts), head if is_marked else rest, (), end, is_marked, is_unsure)


def _opening(spans: Iterable[Span], text: str) -> Span | None:
    head = text.lstrip()
    return next((span for span in spans if head.startswith(span.opening)), None)


def _joined(thoughts: list[str]) -> str:
    return "\n\n".join(filter(None, map(str.strip, thoughts)))


def _tags(pattern: re.Pattern[str], text: str) -> list[Span]:
    return [_span(f"<{name}>", f"</{name}>") for name in sorted(set(pattern.findall(text)))]


def _described(response_template: Any) -> Iterator[Span]:
    """Only literal marks: a stranger's pattern could take any time."""
    fields = response_template.get("fields") if isinstance(response_template, dict) else None
    for name, field in fields.items() if isinstance(fields, dict) else ():
        is_of_thoughts = name in ("thinking", "reasoning", "reasoning_content") and isinstance(field, dict)
        if is_of_thoughts and (closings := _literals(field.get("close"))):
            yield from (_span(opening, *closings) for opening in _literals(field.get("open")))


def _literals(given: Any) -> list[str]:
    texts = given[:8] if isinstance(given, list) else [given]
    return [text.strip() for text in texts if isinstance(text, str) and text.strip()]
