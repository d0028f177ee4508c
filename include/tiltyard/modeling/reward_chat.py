"""A conversation as a reward model that has a chat template was trained to read it."""

import secrets
from bisect import bisect_left
from typing import Any

from tiltyard.errors import TiltyardError
from tiltyard.modeling.chat_template import ChatTemplate, TemplateMessage, template_arguments
from tiltyard.modeling.template_prompt import defuser
from tiltyard.modeling.vocabulary import CHARACTERS_PER_TOKEN, Vocabulary
from tiltyard.submission.messages import Conversation


class RewardChat:
    """The template is rendered around a placeholder for the reply, so one rendering serves every candidate."""

    def __init__(self, tokenizer: Any, owner: str) -> None:
        self._owner, self._vocabulary = owner, Vocabulary(tokenizer)
        self._template = ChatTemplate(template_arguments(tokenizer), owner)
        self._defuse = defuser(self._template, self._vocabulary)
        self._placeholder = secrets.token_hex()
        self._closing = self._around_reply([("user", "Hello!")])[1]

    def opening(self, chat: Conversation, tokens: int) -> str:
        """The persona, the scene and the newest turns that fit."""
        persona = f"You are {chat.bot_name}. {chat.memory}" if chat.memory else ""
        # Reward models are trained without a system turn, and some templates refuse one.
        setting = self._vocabulary.head(self._defuse(f"{persona}\n\n{chat.prompt}").strip(), tokens // 2).text
        turns: list[tuple[str, str]] = []
        characters = 2 * CHARACTERS_PER_TOKEN * tokens  # more than can fit, and far less than a request may hold
        for turn in reversed(chat.messages):
            role = "user" if turn.role == "user" else "assistant"
            turns.insert(0, (role, self._defuse(turn.signed[-characters:])))
            if (characters := characters - len(turn.text) - 1) <= 0:
                break

        def render(first_turn: int) -> str:
            return self._around_reply([("user", setting), *turns[first_turn:]])[0]

        def fits(text: str) -> bool:
            return len(self._vocabulary.head(text + self._closing, tokens + 1).ids) <= tokens

        if fits(whole := render(0)):
            return whole
        # The newest turn always stays. If even that is too long, the classifier cuts the text's start.
        return render(bisect_left(range(len(turns) - 1), True, key=lambda first_turn: fits(render(first_turn))))

    def whole(self, opening: str, reply: str) -> str:
        return opening + self._defuse(reply).strip() + self._closing

    def _around_reply(self, turns: list[tuple[str, str]]) -> tuple[str, str]:
        """Gemma's and Mistral's templates refuse anything but the user and the assistant by turns, the user first."""
        messages: list[TemplateMessage] = []
        for role, text in [*turns, ("assistant", self._placeholder)]:
            if messages and messages[-1]["role"] == role:
                messages[-1]["content"] = f"{messages[-1]['content']}\n\n{text}".strip()
            else:
                messages.append({"role": role, "content": text})
        opening, found, closing = self._template.render(messages).rpartition(self._placeholder)
        if not found:
            raise TiltyardError(f"the chat template of {self._owner} leaves out the reply")
        return opening, closing
