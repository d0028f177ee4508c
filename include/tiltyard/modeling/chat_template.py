"""A repo's chat template. It is a stranger's program, so it runs in transformers' sandbox, in a process with limits."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from tiltyard.errors import TiltyardError
from tiltyard.modeling.worker import Document, Worker

TemplateMessage = dict[str, Any]
Ask = Callable[[Document], Document | None]

_ROLES = {"s": "system", "u": "user", "a": "assistant", "t": "tool", "d": "developer"}
# One renders every template of this process, as each takes more than a second to start.
_WORKER = Worker("tiltyard.modeling.template_worker")


def template_arguments(tokenizer: Any) -> dict[str, Any]:
    """Its special tokens, and its default template if it has one."""
    with suppress(ValueError):
        return {"chat_template": tokenizer.get_chat_template(), **tokenizer.special_tokens_map}
    return dict(tokenizer.special_tokens_map)


class ChatTemplate:
    def __init__(self, arguments: Mapping[str, Any], owner: str, ask: Ask | None = None) -> None:
        if not arguments.get("chat_template"):
            raise TiltyardError(f"{owner} has no chat template, or several and no default")
        self.source: str = arguments["chat_template"]
        self._arguments, self._owner, self._ask = dict(arguments), owner, ask or _WORKER.ask

    def render(self, messages: list[TemplateMessage], add_generation_prompt: bool = False, /, **variables: Any) -> str:
        chat = {"conversations": [messages], "add_generation_prompt": add_generation_prompt}
        answer = self._ask(variables | self._arguments | chat) or {"error": "its process was killed"}
        if "error" in answer:
            raise TiltyardError(f"the chat template of {self._owner} failed: {answer['error']}")
        return str(answer["text"])

    def probe(self, order: str) -> list[str]:
        """What it writes around turns whose roles have these initials. Raises unless it writes every turn, in order."""
        messages = [{"role": _ROLES[letter], "content": f"Turn{number}."} for number, letter in enumerate(order)]
        rest, parts = self.render(messages, True), []
        if order[0] == "s" and messages[0]["content"] in rest:  # Mistral's puts it before the last turn
            rest = rest.replace(messages.pop(0)["content"], "\0")
        for message in messages:
            before, found, rest = rest.partition(message["content"])
            if not found:
                raise TiltyardError(f"the chat template leaves out what the {message['role']} says")
            parts += before.split("\0")
        return [*parts, rest]

    def takes(self, *orders: str) -> bool:
        with suppress(TiltyardError):
            return all(self.probe(order) for order in orders)
        return False

    def writes_name_of(self, role: str) -> bool:
        messages = [{"role": each, "content": "Hello."} for each in ("user", "assistant", "user")]
        with suppress(TiltyardError):
            return "Speaker0" in self.render([m | {"name": "Speaker0"} if m["role"] == role else m for m in messages])
        return False

    def written_around_turns(self) -> list[str]:
        """For every role that it takes."""
        written = []
        for order in ("uau", "suau", "duau", "uat"):
            with suppress(TiltyardError):
                written += self.probe(order)
        return written
