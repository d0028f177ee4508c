"""A repo's chat template. It is a stranger's program, so it runs in transformers' sandbox, in a process with limits."""

from collections.abc import Callable
from typing import Any

from tiltyard.errors import TiltyardError
from tiltyard.modeling.worker import Document, Worker

Message = dict[str, str]


class ChatTemplate:
    def __init__(self, tokenizer: Any, owner: str, ask: Callable[[Document], Document | None] | None = None) -> None:
        """`ask` renders in place of a new process, for a caller that is itself under limits."""
        self._owner = owner
        try:
            self._arguments = {"chat_template": tokenizer.get_chat_template(), **tokenizer.special_tokens_map}
        except ValueError:
            raise TiltyardError(f"{owner} has no chat template, or several and no default") from None
        if ask is None:
            worker = Worker("tiltyard.modeling.template_worker")
            worker.start()
            ask = worker.ask
        self._ask = ask

    def render(self, messages: list[Message], add_generation_prompt: bool = False) -> str:
        question = self._arguments | {"conversations": [messages], "add_generation_prompt": add_generation_prompt}
        answer = self._ask(question) or {"error": "its process was killed"}
        if "error" in answer:
            raise TiltyardError(f"the chat template of {self._owner} failed: {answer['error']}")
        return str(answer["text"])
