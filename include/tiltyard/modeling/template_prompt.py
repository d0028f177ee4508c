"""A conversation in the model's own chat template, cut to a window of tokens."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress

from tiltyard.errors import InputError, TiltyardError
from tiltyard.modeling.chat_template import ChatTemplate, Message
from tiltyard.modeling.vocabulary import CHARACTERS_PER_TOKEN, Encoded, Vocabulary
from tiltyard.submission.chat import ChatRequest
from tiltyard.submission.generation import MAX_STOP_LENGTH

_ROLES = {"s": "system", "u": "user", "a": "assistant"}
_MOST_CHARACTERS_PER_TOKEN = 3 * CHARACTERS_PER_TOKEN  # text past this much cannot fit, and is not rendered


class TemplatePrompt:
    """Templates raise on some orders of roles, or leave turns out in silence. Each order is tried once, up front."""

    def __init__(self, template: ChatTemplate, vocabulary: Vocabulary) -> None:
        self._template, self._vocabulary = template, vocabulary
        between_turns = self._probe("uau")[2]
        self.end_of_turn = self._end_of_turn(between_turns)
        self._takes_system = self._takes("su", "suau")
        opening = "s" if self._takes_system else ""
        self._takes_late_system = self._takes(f"{opening}uasu", f"{opening}uaus", "uasu")
        self._takes_repeats = self._takes("uu", "uaau", f"{opening}uauu")
        self._takes_greeting = self._takes("au", f"{opening}au")
        self._takes_bot_last = self._takes("ua", f"{opening}ua")

    def build(self, chat: ChatRequest, window: int) -> Encoded:
        """The oldest turns go first. The system turn keeps half the window, and the newest turn keeps its end."""
        system, turns = self._plain(chat, window * _MOST_CHARACTERS_PER_TOKEN)

        def encode(setting: str, kept: list[Message]) -> Encoded:
            opening = [{"role": "system", "content": setting}] if setting else []
            text = self._template.render(self._acceptable(opening + kept), add_generation_prompt=True)
            return self._vocabulary.encode_as_written(text)

        def least_cut(most: int, cut: Callable[[int], Encoded]) -> Encoded:
            return cut(bisect_left(range(most), True, key=lambda amount: len(cut(amount).ids) <= window))

        if len((found := encode(system, turns)).ids) <= window:
            return found
        short_system = self._vocabulary.head(system, window // 2).text
        if len(encode(short_system, turns).ids) <= window:
            return least_cut(len(system) - len(short_system), lambda cut: encode(system[: len(system) - cut], turns))
        found = least_cut(max(0, len(turns) - 1), lambda first: encode(short_system, turns[first:]))
        if len(found.ids) > window and turns:
            newest, text = turns[-1], turns[-1]["content"]
            found = least_cut(len(text) - 1, lambda cut: encode(short_system, [newest | {"content": text[cut:]}]))
        if len(found.ids) > window:
            raise InputError(f"the chat template leaves no room for a turn in {window} tokens; raise max_input_tokens")
        return found

    def _plain(self, chat: ChatRequest, characters: int) -> tuple[str, list[Message]]:
        turns: list[Message] = []
        system = self._vocabulary.plain(chat.setting[:characters])
        for turn in reversed(chat.chat_history):
            turns.append({"role": chat.role_of(turn), "content": self._vocabulary.plain(turn.message[-characters:])})
            if (characters := characters - len(turn.message) - 1) <= 0:
                break
        return system, turns[::-1]

    def _acceptable(self, messages: list[Message]) -> list[Message]:
        """With every text in its place. A system turn that the template cannot take becomes part of the user's."""
        result: list[Message] = []
        was_folded = False
        for message in messages:
            role = message["role"]
            if is_folded := role == "system" and not (self._takes_late_system if result else self._takes_system):
                role = "user"
            if role == "assistant" and not self._takes_greeting and all(each["role"] == "system" for each in result):
                result.append({"role": "user", "content": ""})
            if result and result[-1]["role"] == role and (is_folded or was_folded or not self._takes_repeats):
                result[-1]["content"] += f"\n\n{message['content']}"
            else:
                result.append({"role": role, "content": message["content"]})
            was_folded = is_folded
        has_no_turn = all(each["role"] == "system" for each in result)
        if has_no_turn or (result[-1]["role"] == "assistant" and not self._takes_bot_last):
            result.append({"role": "user", "content": ""})
        return result

    def _takes(self, *orders: str) -> bool:
        with suppress(TiltyardError):
            return all(self._probe(order) for order in orders)
        return False

    def _probe(self, order: str) -> list[str]:
        """What the template writes before each turn. Raises unless it writes every turn, in order."""
        messages = [{"role": _ROLES[letter], "content": f"Turn{number}."} for number, letter in enumerate(order)]
        rest, parts = self._template.render(messages, add_generation_prompt=True), []
        if order[0] == "s" and messages[0]["content"] in rest:  # Mistral's puts it before the last turn
            del messages[0]
        for message in messages:
            before, found, rest = rest.partition(message["content"])
            if not found:
                raise TiltyardError(f"the chat template leaves out what the {message['role']} says")
            parts.append(before)
        return parts

    def _end_of_turn(self, between_turns: str) -> str:
        """The token that follows a reply, or in a template of plain text, what opens the user's turn."""
        tokens = self._vocabulary.added_tokens_in(between_turns)
        if tokens and between_turns.lstrip().startswith(tokens[0]):
            return tokens[0]
        return (between_turns.rstrip() or between_turns)[:MAX_STOP_LENGTH]
