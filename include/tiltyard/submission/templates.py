"""Prompt formats. A template is plain text with placeholders; it is never evaluated."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Annotated, Self

from pydantic import Field, model_validator

from tiltyard.errors import InputError
from tiltyard.submission.chat import ChatRequest, Turn
from tiltyard.submission.markers import Markers, markers_in
from tiltyard.submission.messages import Conversation, Message
from tiltyard.validation import FieldError, Strict

Template = Annotated[str, Field(max_length=10_000)]
MAX_RENDERED = 1_000_000
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_TEXT_PLACEHOLDER = re.compile(r"\{(?:memory|prompt|message)\}")
_SYSTEM_NAME = "System"
_EVERYWHERE = ("memory", "prompt", "bot_name", "user_name")
_FILLED = {
    "memory_template": _EVERYWHERE,
    "prompt_template": _EVERYWHERE,
    "bot_template": (*_EVERYWHERE, "message"),
    "user_template": (*_EVERYWHERE, "message"),
    "response_template": _EVERYWHERE,
}


class Formatter(Strict):
    memory_template: Template = "{bot_name}'s Persona: {memory}\n####\n"
    prompt_template: Template = "{prompt}\n<START>\n"
    bot_template: Template = "{bot_name}: {message}\n"
    user_template: Template = "{user_name}: {message}\n"
    response_template: Template = "{bot_name}:"
    truncate_by_message: bool = False
    # In place of the five above. It is left out when false, so that such a record has Chaiverse's keys.
    chat_template_enabled: bool = Field(False, exclude_if=lambda value: not value)

    @model_validator(mode="after")
    def _has_one_format(self) -> Self:
        changed = [name for name in _FILLED if getattr(self, name) != type(self).model_fields[name].default]
        if self.chat_template_enabled and changed:
            raise FieldError(f"{changed[0]} would have no effect beside the model's own chat template", changed[0])
        return self

    @property
    def templates(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in _FILLED}

    @property
    def writes_memory(self) -> bool:
        return any("{memory}" in template for template in self.templates.values())


PRESETS = {
    "default": Formatter(),  # as a `formatter` it sets nothing, which leaves the choice to `defaults.py`
    "pygmalion": Formatter(),
    "vicuna": Formatter(
        memory_template="### Instruction:\n{memory}\n",
        prompt_template="### Input:\n{prompt}\n",
        response_template="### Response:\n{bot_name}:",
    ),
    "chatml": Formatter(
        memory_template="<|im_start|>system\n{memory}<|im_end|>\n",
        prompt_template="<|im_start|>user\n{prompt}<|im_end|>\n",
        bot_template="<|im_start|>assistant\n{bot_name}: {message}<|im_end|>\n",
        user_template="<|im_start|>user\n{user_name}: {message}<|im_end|>\n",
        response_template="<|im_start|>assistant\n{bot_name}:",
    ),
    "llama3": Formatter(
        memory_template="<|start_header_id|>system<|end_header_id|>\n\n{memory}<|eot_id|>",
        prompt_template="<|start_header_id|>user<|end_header_id|>\n\n{prompt}<|eot_id|>",
        bot_template="<|start_header_id|>assistant<|end_header_id|>\n\n{bot_name}: {message}<|eot_id|>",
        user_template="<|start_header_id|>user<|end_header_id|>\n\n{user_name}: {message}<|eot_id|>",
        response_template="<|start_header_id|>assistant<|end_header_id|>\n\n{bot_name}:",
    ),
    "mistral": Formatter(
        memory_template="[INST] {memory}\n",
        prompt_template="{prompt} [/INST]",
        bot_template=" {bot_name}: {message}</s>",
        user_template="[INST] {user_name}: {message} [/INST]",
        response_template=" {bot_name}:",
    ),
    "gemma": Formatter(
        memory_template="<start_of_turn>user\n{memory}\n",
        prompt_template="{prompt}<end_of_turn>\n",
        bot_template="<start_of_turn>model\n{bot_name}: {message}<end_of_turn>\n",
        user_template="<start_of_turn>user\n{user_name}: {message}<end_of_turn>\n",
        response_template="<start_of_turn>model\n{bot_name}:",
    ),
    "chat_template": Formatter(chat_template_enabled=True),
}


def template_warnings(formatter: Formatter, prefix: str = "") -> Iterator[str]:
    """Not refusals: Chaiverse allows empty templates, and a model may have been trained on braces."""
    for name, filled in _FILLED.items():
        template = getattr(formatter, name)
        for unfilled in sorted(set(_PLACEHOLDER.findall(template)).difference(filled))[:5]:
            meant = difflib.get_close_matches(unfilled.lower(), filled, n=1, cutoff=0.5)
            hint = f"; did you mean {{{meant[0]}}}?" if meant else ""
            yield f"{prefix}{name} has {{{unfilled[:100]}}}, which reaches the model unfilled{hint}"
        if "\\n" in template:
            yield f"{prefix}{name} has a backslash and an n, which reach the model as such and not as a line break"
        if "message" in filled and "{message}" not in template:
            yield f"{prefix}{name} has no {{message}}, so the model never sees what the {name.partition('_')[0]} says"


def fill(template: str, **values: str) -> str:
    """Replace placeholders in one pass, so that braces inside a value stay as they are."""
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), template)


def render(template: str, chat: ChatRequest | Conversation, **values: str) -> str:
    names = {"bot_name": chat.bot_name, "user_name": chat.user_name}
    return fill(template, memory=chat.memory, prompt=chat.prompt, **names | values)


def render_turn(formatter: Formatter, chat: ChatRequest, turn: Turn) -> str:
    return _render_message(formatter, chat, chat.message_of(turn))


def _render_message(formatter: Formatter, chat: ChatRequest | Conversation, message: Message) -> str:
    if message.prompt_role == "system":
        return render(formatter.user_template, chat, message=message.signed, user_name=_SYSTEM_NAME)
    template, speaker = (
        (formatter.user_template, "user_name") if message.role == "user" else (formatter.bot_template, "bot_name")
    )
    if message.name and f"{{{speaker}}}" in template:
        return render(template, chat, message=message.text, **{speaker: message.name})
    return render(template, chat, message=message.signed)


class Transcript:
    """A conversation in a formatter's templates, in which no text of the conversation is a marker of that format."""

    def __init__(
        self,
        formatter: Formatter,
        chat: Conversation,
        tokens: Iterable[str] = (),
        defuse_tokens: Callable[[str], str] = str,
    ) -> None:
        """`tokens` are those of the tokenizer's own that the templates write."""
        self._formatter, self._defuse_tokens = formatter, defuse_tokens
        words = {
            word
            for name, template in formatter.templates.items()
            for place, written in enumerate(_TEXT_PLACEHOLDER.split(template))
            for word in markers_in(
                written, opens_turn=place == 0 and name not in ("memory_template", "prompt_template")
            )
        }
        self._markers = Markers(words, tokens)
        names = {"bot_name": self._name(chat.bot_name), "user_name": self._name(chat.user_name)}
        self._speakers = {name: self._name(name) for name in {each.name for each in chat.messages if each.name}}
        others = [dict.fromkeys(names, name) for name in (_SYSTEM_NAME, *self._speakers.values())]
        labels = {fill(word, **each).strip() for word in words for each in (names, *others)}
        self._markers = Markers(filter(None, labels), tokens)
        self._chat = chat.model_copy(
            update=names | {"memory": self.text(chat.memory), "prompt": self.text(chat.prompt)}
        )

    def text(self, text: str) -> str:
        return self._defuse_tokens(self._markers.defuse(text))

    def part(self, template: str) -> str:
        return render(template, self._chat)

    def turn(self, message: Message) -> str:
        safe = {"content": self.text(message.text), "name": message.name and self._speakers[message.name]}
        return _render_message(self._formatter, self._chat, message.model_copy(update=safe))

    def _name(self, name: str) -> str:
        """On one line, and no marker even with the colon that follows it."""
        return self.text(" ".join(name.splitlines()).replace(":", " :") + ":")[:-1]


def render_whole(formatter: Formatter, chat: ChatRequest | Conversation, limit: int | None = MAX_RENDERED) -> str:
    """The input as it would be with a window large enough for all of it."""
    chat = chat.conversation() if isinstance(chat, ChatRequest) else chat
    transcript = Transcript(formatter, chat)
    parts = chain(
        map(transcript.part, (formatter.memory_template, formatter.prompt_template)),
        map(transcript.turn, chat.messages),
        [transcript.part(formatter.response_template)],
    )
    whole = ""
    for part in parts:
        whole += part
        if limit and len(whole) > limit:
            raise InputError(f"the formatted conversation is longer than {limit:,} characters")
    return whole
