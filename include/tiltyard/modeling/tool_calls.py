"""How models write their calls of tools, and how a reply's calls are read."""

import json
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from tiltyard.submission.structure import Schema, ToolCall


class CallFormat(NamedTuple):
    """As a call is written when it is enforced."""

    sign: str  # a pattern, which finds a call in this format in a template's text
    call: str  # with NAME and ARGUMENTS
    separator: str | None  # None if a reply has only one
    opening: str = ""
    closing: str = ""


_NAMED = '{"name": "NAME", "arguments": ARGUMENTS}'
# Qwen's and Hermes's. Qwen3.5 also writes XML between these tags.
TAGGED = CallFormat(r"<tool_call>\s*(\[?\{|<function=)", f"<tool_call>\n{_NAMED}\n</tool_call>", "\n")
# Of the plain prompt. A model that was not trained on calls would repeat its first until its tokens ran out.
PLAIN = TAGGED._replace(separator=None)
CALL_FORMATS = (
    TAGGED,
    CallFormat(r"\[TOOL_CALLS\]\s*\[", _NAMED, ", ", "[TOOL_CALLS][", "]"),  # Mistral's, until 2025
    CallFormat(r"\[TOOL_CALLS\]\s*\w", "[TOOL_CALLS]NAME[ARGS]ARGUMENTS", ""),
    CallFormat(r'\{\s*"name":\s*"\w+",\s*"parameters"', _NAMED.replace('"arguments"', '"parameters"'), None),  # Llama's
)
OPENINGS = ("<tool_call>", "[TOOL_CALLS]", "<|python_tag|>")

_OPENING = "|".join(map(re.escape, OPENINGS))
_START = re.compile(rf"\A\s*\[?\{{|{_OPENING}")  # Llama writes no mark
_BETWEEN = re.compile(rf"(?:{_OPENING}|</tool_call>|[\s,;\[\]])*")
_CLOSED = re.compile(r"(?:</tool_call>|[\s,;\]])*")
_PREFIXES = {mark[:length] for mark in (*OPENINGS, "</tool_call>") for length in range(1, len(mark))}
_PARTIAL_MARK = re.compile(rf"(?:{'|'.join(map(re.escape, _PREFIXES))})\Z")
_UNREADABLE = ValueError, TypeError, RecursionError
_MISTRAL_NAME = re.compile(r"([\w.-]+)\s*(?:\[CALL_ID\]\s*\w*\s*)?(?:\[ARGS\]\s*)?(?=\{)")
_XML = re.compile(r"<function=.*?</function>", re.DOTALL)
_XML_TEMPLATE = {
    "start_anchor": "<tool_call>",
    "fields": {
        "call": {
            "open_pattern": r"<function=(?P<name>[^>\n]+)>",
            "close": "</function>",
            "content": "xml-inline",
            "content_args": {"tag_pattern": r"<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>"},
            "transform": {"function": {"name": "{name}", "arguments": "{content}"}},
        }
    },
}


def _finite(number: str) -> float:
    """JSON's `1e999` would be written back as Infinity, which is not JSON."""
    return max(-sys.float_info.max, min(float(number), sys.float_info.max))


_JSON = json.JSONDecoder(parse_float=_finite, parse_constant=int, strict=False)  # `int` refuses NaN


@dataclass(frozen=True)
class CallReader:
    """It reads every format, whatever the model's own is. What is no call of one of the tools stays text."""

    tools: list[Schema]
    parallel: bool = True

    def start(self, answer: str) -> int | None:
        """Where calls begin, or still may."""
        at = 0
        while found := _START.search(answer, at):
            at = _end_of(_BETWEEN, answer, found.start())
            if self._may_be_a_call(answer[found.start() :]):
                try:
                    value, at = self._next(answer, at)
                except _UNREADABLE:  # not yet
                    return found.start()
                with suppress(*_UNREADABLE):
                    self._call(value)
                    return found.start()
        return None

    def prose(self, answer: str) -> str:
        """Without an end that may turn out to be the way into a call."""
        return _PARTIAL_MARK.sub("", answer).rstrip()

    def is_over(self, written: str) -> bool:
        """Whether the model has gone on from its calls to something else, which would make up their results."""
        calls, rest = self._read(written)
        return bool(calls) and not (self.parallel and self._may_be_a_call(rest))

    def calls(self, written: str, was_cut: bool) -> list[ToolCall]:
        """If one cannot be read, none is, so that the app sees all that was written."""
        calls, rest = self._read(written)
        return calls if was_cut or not (self.parallel and _START.match(rest)) else []

    def _may_be_a_call(self, text: str) -> bool:
        text = _PARTIAL_MARK.sub("", text)
        rest = text[_end_of(_BETWEEN, text, 0) :]
        names = [tool["function"]["name"] for tool in self.tools] if "[TOOL_CALLS]" in text else []
        return any(rest.startswith(each) or each.startswith(rest) for each in ("{", "<function=", *names))

    def _read(self, text: str) -> tuple[list[ToolCall], str]:
        calls: list[ToolCall] = []
        end = 0
        with suppress(*_UNREADABLE):
            while self.parallel or not calls:
                found, after = self._next(text, _end_of(_BETWEEN, text, end))
                calls.append(self._call(found))
                end = after
        return calls, text[_end_of(_CLOSED, text, end) :]

    def _next(self, text: str, at: int) -> tuple[Any, int]:
        if xml := _XML.match(text, at):
            from transformers.utils.chat_parsing import parse_response  # slow to import

            return parse_response(xml[0], _XML_TEMPLATE, prefix="", tools=self._typed_tools).get("call"), xml.end()
        # Not by transformers' parser, which would end a call at a closing tag inside one of its strings.
        name = _MISTRAL_NAME.match(text, at)
        found, end = _JSON.raw_decode(text, name.end() if name else at)
        return {"name": name[1], "arguments": found} if name else found, end

    @cached_property
    def _typed_tools(self) -> list[Schema]:
        """XML has only text, which that parser converts by each property's type. It does not follow a `$ref`."""
        return json.loads(json.dumps(self.tools), object_hook=_with_type_of_ref)

    def _call(self, found: Any) -> ToolCall:
        match found:
            case {"function": dict(inner)}:
                return self._call(inner)
            case {"name": name} if any(tool["function"]["name"] == name for tool in self.tools):
                arguments = found.get("arguments", found.get("parameters", {} if len(found) == 1 else None))
                if isinstance(arguments := _JSON.decode(arguments) if isinstance(arguments, str) else arguments, dict):
                    return ToolCall(name, arguments)
        raise ValueError("not a call of one of the tools")


def _with_type_of_ref(schema: Schema) -> Schema:
    return {"type": ["object", "array"]} | schema if "$ref" in schema else schema


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    return found.end() if (found := pattern.match(text, at)) else at
