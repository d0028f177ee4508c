"""How tools, their calls and their results go into a prompt: through the chat template, or else as plain text."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from tiltyard.errors import TiltyardError
from tiltyard.modeling.chat_template import ChatTemplate, TemplateMessage
from tiltyard.modeling.reasoning import Span
from tiltyard.modeling.tool_calls import CALL_FORMATS, PLAIN, CallFormat
from tiltyard.submission.markers import Markers
from tiltyard.submission.messages import Conversation, Message, paragraphs
from tiltyard.submission.names import digest
from tiltyard.submission.structure import Schema, Structure, ToolCall, calls_in

PLAIN_TOOLS = """\
You can call these tools. Each line describes one, in JSON:
{tools}

To call a tool, write its name and its arguments in this form, and then stop:
<tool_call>
{{"name": "NAME", "arguments": {{"KEY": "VALUE"}}}}
</tool_call>
The result comes back between <tool_response> and </tool_response>. If you need no tool, answer as usual."""
ID_LENGTH = 9  # Mistral's templates refuse any other

RESULT = Span("<tool_response>", ("</tool_response>",))
PLAIN_MARKS = ("<tool_call>", "</tool_call>", RESULT.opening, *RESULT.closings)
_MARKS = Markers(tokens=PLAIN_MARKS)


@dataclass(frozen=True)
class TemplateTools:
    """What a chat template does with tools."""

    call_format: CallFormat
    takes_any_id: bool
    keeps_system: bool  # Mistral's older ones write it only when the user speaks last

    @classmethod
    def of(cls, template: ChatTemplate) -> Self | None:
        """None unless it writes the tools, a call in a format that can be read, and the call's result."""
        written = _probe(template, "a" * ID_LENGTH)
        call = written.partition("Question0")[2].partition("Result0")[0]
        if not all(part in written for part in ("Purpose0", "Result0")) or "Value0" not in call:
            return None
        call_format = next((each for each in CALL_FORMATS if re.search(each.sign, call)), None)
        keeps_system = "Rule0" in _probe(template, "a" * ID_LENGTH, {"role": "system", "content": "Rule0"})
        return call_format and cls(call_format, bool(_probe(template, "call_of_another_length")), keeps_system)

    def message(self, turn: Message) -> TemplateMessage | None:
        """In transformers' convention, where arguments are an object. None for a turn that has no part in a call."""
        if turn.role == "tool":
            named = {"name": turn.name} if turn.name else {}
            return {"role": "tool", "content": turn.content, "tool_call_id": self._id(turn.tool_call_id)} | named
        if turn.role != "assistant" or not (calls := calls_in(turn)):
            return None
        return _calling(turn.content, [call._replace(id=self._id(call.id)) for call in calls])

    def _id(self, given: Any) -> str:
        """The same for a call and its result. An alias's other model may have made it."""
        text = str(given or "")
        return text if self.takes_any_id or len(text) == ID_LENGTH else digest(text, length=ID_LENGTH)


def _probe(template: ChatTemplate, call_id: str, *opening: TemplateMessage) -> str:
    parameters = {"type": "object", "properties": {"key": {"type": "string", "description": ""}}, "required": ["key"]}
    tool = {"type": "function", "function": {"name": "probe", "description": "Purpose0", "parameters": parameters}}
    messages = [
        *opening,
        {"role": "user", "content": "Question0"},
        _calling("", [ToolCall("probe", {"key": "Value0"}, call_id)]),
        {"role": "tool", "content": "Result0", "tool_call_id": call_id, "name": "probe"},
    ]
    with suppress(TiltyardError):
        return template.render(messages, True, tools=[tool])
    return ""


def _calling(content: str, calls: list[ToolCall]) -> TemplateMessage:
    listed = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in calls
    ]
    return {"role": "assistant", "content": content, "tool_calls": listed}


def without_marks(chat: Conversation) -> Conversation:
    """So that neither a user nor a page that a tool has fetched can write a call or a result."""

    def defused(turn: Message) -> Message:
        return turn.model_copy(update={"content": _MARKS.defuse(turn.content), "name": _MARKS.defuse(turn.name or "")})

    messages = [defused(turn) if turn.role in ("user", "tool") else turn for turn in chat.messages]
    return chat.model_copy(update={"messages": messages})


def with_plain_tools(chat: Conversation, tools: list[Schema]) -> Conversation:
    described = "\n".join(_json(tool["function"]) for tool in tools)
    memory = paragraphs(chat.memory, PLAIN_TOOLS.format(tools=described) if tools else "")
    return chat.model_copy(update={"memory": memory, "messages": list(map(_plain, chat.messages))})


def _plain(turn: Message) -> Message:
    if turn.role == "tool":
        return Message.model_construct(role="user", content=f"<tool_response>\n{turn.content}\n</tool_response>")
    before, after = PLAIN.call.split("ARGUMENTS")
    calls = [before.replace("NAME", call.name) + call.arguments_text + after for call in calls_in(turn)]
    content = "\n".join(filter(None, [turn.content, *calls]))
    return turn.model_copy(update={"content": content, "tool_calls": None}) if calls else turn


def with_schema(chat: Conversation, structure: Structure) -> Conversation:
    """Decoding alone would give valid JSON, but the model would not know what its fields are for."""
    instruction = f"Give your answer as JSON that fits this JSON Schema:\n{_json(structure.schema)}"
    return chat.model_copy(update={"memory": paragraphs(chat.memory, instruction, structure.schema_description)})


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
