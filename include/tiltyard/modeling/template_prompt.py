"""A conversation in the model's own chat template, cut to a window of tokens."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping
from copy import copy
from functools import cached_property
from typing import Any, Self

from tiltyard.errors import InputError
from tiltyard.modeling.chat_template import ChatTemplate, TemplateMessage
from tiltyard.modeling.prompt import Prompt, overflow, setting_tokens
from tiltyard.modeling.tool_prompt import PLAIN_MARKS, TemplateTools
from tiltyard.modeling.vocabulary import CHARACTERS_PER_TOKEN, Encoded, Vocabulary
from tiltyard.submission.generation import MAX_STOP_LENGTH
from tiltyard.submission.markers import Markers, markers_in
from tiltyard.submission.messages import Conversation, Message, paragraphs

_MOST_CHARACTERS_PER_TOKEN = 3 * CHARACTERS_PER_TOKEN  # older text than this much is taken not to fit


def defuser(template: ChatTemplate, vocabulary: Vocabulary, spared: Collection[str] = ()) -> Callable[[str], str]:
    """For the texts that go into this template. The `spared` markers open no turn."""
    written = template.written_around_turns()
    words = {word for text in written for word in markers_in(text)}
    tokens = {token for text in written for token in vocabulary.marker_tokens_in(text)}
    markers = Markers(words.difference(spared), tokens.difference(spared))
    return lambda text: vocabulary.defuse(markers.defuse(text))


def _in_last_question(text: str, turns: list[TemplateMessage]) -> list[TemplateMessage]:
    last = max((at for at, turn in enumerate(turns) if turn["role"] == "user"), default=0)
    return [*turns[:last], turns[last] | {"content": paragraphs(text, turns[last]["content"])}, *turns[last + 1 :]]


class TemplatePrompt:
    """Templates raise on some orders of roles, or leave turns out in silence. Each order is tried once, up front."""

    def __init__(self, template: ChatTemplate, vocabulary: Vocabulary, thought_marks: Collection[str] = ()) -> None:
        """The marks of thoughts stay in a message, as a template finds an earlier reply's thoughts by them."""
        self.source = template.source
        self._template, self._vocabulary, self._thought_marks = template, vocabulary, thought_marks
        self.end_of_turn = self._end_of_turn(template.probe("uau")[2])
        self._defuse = defuser(template, vocabulary, thought_marks)
        self._takes_system = template.takes("su", "suau")
        opening = "s" if self._takes_system else ""
        self._takes_late_system = template.takes(f"{opening}uasu", f"{opening}uaus", "uasu")
        self._takes_repeats = template.takes("uu", "uaau", f"{opening}uauu")
        self._takes_greeting = template.takes("au", f"{opening}au")
        self._takes_bot_last = template.takes("ua", f"{opening}ua")
        # Turns that are merged keep their names in their texts.
        self._named_roles = [
            role for role in ("user", "assistant") if self._takes_repeats and template.writes_name_of(role)
        ]

    @cached_property
    def tools(self) -> TemplateTools | None:
        return TemplateTools.of(self._template)

    @cached_property
    def sparing_tool_marks(self) -> Self:
        """For a chat whose calls and results are plain text, and whose users' marks are defused already."""
        sparing = copy(self)
        sparing._defuse = defuser(self._template, self._vocabulary, {*self._thought_marks, *PLAIN_MARKS})
        return sparing

    def build(
        self,
        chat: Conversation,
        window: int,
        system_prompt: str = "",
        variables: Mapping[str, Any] | None = None,
        keep_whole: bool = False,
        tools: TemplateTools | None = None,
    ) -> Prompt:
        """The oldest turns go first. Unless `keep_whole`, the system turn and the newest may lose a part too.

        With `tools`, calls and results are written as the template expects them.
        """
        own, memory, scene = map(self._defuse, (system_prompt, chat.memory, chat.prompt))
        whole_system, characters = paragraphs(own, memory, scene), window * _MOST_CHARACTERS_PER_TOKEN
        turns, variables = self._newest_turns(chat, characters, tools), self._defused(variables or {})
        # A result must not lose its call, nor a call the question that it serves.
        firsts = [at for at, turn in enumerate(turns) if not tools or turn["role"] == "user"]
        firsts = [0, *filter(None, firsts)] if len(turns) == len(chat.messages) else firsts
        if not firsts:
            raise overflow(window)

        def encode(system: str, kept: list[TemplateMessage]) -> Encoded:
            messages = [{"role": "system", "content": system}, *kept] if system else kept
            if own and tools and not tools.keeps_system and kept and kept[-1]["role"] == "tool":
                messages = _in_last_question(system, kept)  # a submission's system prompt is never lost
            text = self._template.render(self._acceptable(messages), True, **variables)
            return self._vocabulary.encode_as_written(text)

        def least_cut(amounts: range, cut: Callable[[int], Encoded]) -> int:
            """The first amount after which it fits, or else one more than the last."""
            return amounts.start + bisect_left(amounts, True, key=lambda amount: len(cut(amount).ids) <= window)

        system, first, start = whole_system, firsts[0], 0
        if len((found := encode(system, turns[first:])).ids) > window:
            if not keep_whole:
                system = self._vocabulary.head(system, setting_tokens(self._vocabulary, own, window)).text
            if system != whole_system and len(encode(system, turns).ids) <= window:
                most = min(len(whole_system), characters)
                cut = least_cut(range(most - len(system)), lambda cut: encode(whole_system[: most - cut], turns))
                system = whole_system[: max(most - cut, len(system))]
            else:
                first = firsts[least_cut(range(len(firsts) - 1), lambda at: encode(system, turns[firsts[at] :]))]
            found = encode(system, turns[first:])
        if len(found.ids) > window and keep_whole:
            raise overflow(window)
        if len(found.ids) > window and turns:
            newest, text = turns[-1], turns[-1]["content"]
            starts = range(max(0, len(text) - characters), len(text) - 1)
            start = least_cut(starts, lambda start: encode(system, [newest | {"content": text[start:]}]))
            found = encode(system, [newest | {"content": text[start:]}])
        if len(found.ids) > window:
            raise InputError(f"the chat template leaves no room for a turn in {window} tokens; raise max_input_tokens")
        return Prompt.of(
            found,
            len(chat.messages) - len(turns) + first,
            memory=len(system) < len(paragraphs(own, memory)),
            prompt=bool(scene) and system != whole_system,
            last_message=start > 0,
        )

    def _newest_turns(self, chat: Conversation, characters: int, tools: TemplateTools | None) -> list[TemplateMessage]:
        turns: list[TemplateMessage] = []
        for turn in reversed(chat.messages):
            turns.append(self._defused(tools and tools.message(turn)) or self._message(turn))
            if (characters := characters - len(turn.text) - 1) <= 0:
                break
        return turns[::-1]

    def _message(self, turn: Message) -> TemplateMessage:
        role = turn.prompt_role
        if turn.name and role in self._named_roles:
            name = self._defuse(" ".join(turn.name.splitlines()))
            return {"role": role, "name": name, "content": self._defuse(turn.text)}
        return {"role": role, "content": self._defuse(turn.signed)}

    def _defused(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self._defuse(key): self._defused(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._defused, value))
        return self._defuse(value) if isinstance(value, str) else value

    def _acceptable(self, messages: list[TemplateMessage]) -> list[TemplateMessage]:
        """With every text in its place. A system turn that the template cannot take becomes part of the user's."""
        result: list[TemplateMessage] = []
        was_folded = False
        for message in messages:
            role = message["role"]
            if is_folded := role == "system" and not (self._takes_late_system if result else self._takes_system):
                role = "user"
            if role == "assistant" and not self._takes_greeting and all(each["role"] == "system" for each in result):
                result.append({"role": "user", "content": ""})
            is_repeat = result and result[-1]["role"] == role != "tool" and "tool_calls" not in result[-1]
            if is_repeat and (is_folded or was_folded or not self._takes_repeats):
                result[-1] |= message | {"role": role, "content": f"{result[-1]['content']}\n\n{message['content']}"}
            else:
                result.append(message | {"role": role})
            was_folded = is_folded
        has_no_turn = all(each["role"] == "system" for each in result)
        if has_no_turn or (result[-1]["role"] == "assistant" and not self._takes_bot_last):
            result.append({"role": "user", "content": ""})
        return result

    def _end_of_turn(self, between_turns: str) -> str:
        """The token that follows a reply, or in a template of plain text, what opens the user's turn."""
        tokens = self._vocabulary.added_tokens_in(between_turns)
        if tokens and between_turns.lstrip().startswith(tokens[0]):
            return tokens[0]
        return (between_turns.rstrip() or between_turns)[:MAX_STOP_LENGTH]
