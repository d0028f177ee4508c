"""`chat_template_kwargs`: variables for a chat template, among them those that switch a model's thinking."""

import json
from typing import Annotated, Any

from pydantic import AfterValidator, JsonValue

from tiltyard.validation import brief

MAX_CHARACTERS = 10_000
# Families differ in what they call the switch, so all of these are set together.
_SWITCHES = ("enable_thinking", "thinking", "reasoning")
THINKING_VARIABLES = (*_SWITCHES, "reasoning_effort", "thinking_budget")
# These would replace the template or the conversation, or change how it is rendered.
_RESERVED = frozenset(
    {
        *("chat_template", "messages", "conversation", "conversations", "add_generation_prompt", "tokenize", "self"),
        *("continue_final_message", "return_assistant_tokens_mask", "raise_exception", "strftime_now"),
    }
)


def _only_variables(given: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if len(json.dumps(given, ensure_ascii=False)) > MAX_CHARACTERS:
        raise ValueError(f"is longer than {MAX_CHARACTERS:,} characters")
    for name in given:
        if name in _RESERVED or name.endswith("_token"):
            raise ValueError(f"cannot set {brief(name)}, which the server gives the template itself")
    return given


TemplateKwargs = Annotated[dict[str, JsonValue], AfterValidator(_only_variables)]


def wants_thinking(kwargs: dict[str, Any]) -> bool | None:
    """None if a switch is null, which leaves it to the template."""
    for name in THINKING_VARIABLES:
        if name in kwargs:
            return None if kwargs[name] is None else kwargs[name] not in (False, "false", "none")
    return False


def template_variables(own: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    """From a submission's kwargs and a chat's, which win. Thinking is off unless one of them asks for it."""
    if asked.keys() & set(THINKING_VARIABLES):
        own = {name: value for name, value in own.items() if name not in THINKING_VARIABLES}
    given = own | asked
    switches: dict[str, Any] = {}
    if (thinks := wants_thinking(given)) is not None:
        switches = dict.fromkeys(_SWITCHES, thinks) | ({} if thinks else {"thinking_budget": 0})
    if given.get("reasoning_effort") == "none":  # OpenAI's word, which a template might write out as a level
        del given["reasoning_effort"]
    return switches | {name: value for name, value in given.items() if value is not None}
