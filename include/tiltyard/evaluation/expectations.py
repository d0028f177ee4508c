"""What a row of a data set expects of a reply."""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jsonschema_rs
import regex

from tiltyard.errors import InputError
from tiltyard.evaluation.rows import plain_keys, plain_word
from tiltyard.submission.messages import Conversation
from tiltyard.submission.names import digest
from tiltyard.submission.structure import MAX_SCHEMA_CHARACTERS, ToolCall
from tiltyard.validation import brief, one_line, refuse_unknown_keys, require_storable, unknown_name

KINDS = ("contains", "not_contains", "regex", "json_schema", "tool", "rubric")
MAX_TEXT = 4_000
MAX_IN_A_ROW = 100
REGEX_SECONDS = 1
_MAX_REPEATS = 100_000


class Said(NamedTuple):
    text: str
    calls: Sequence[ToolCall] = ()

    @property
    def in_words(self) -> str:
        return "\n".join([*(f"{call.name}({call.arguments_text})" for call in self.calls), self.text]).strip()


@dataclass(frozen=True)
class Check:
    """One expectation, with the conversation whose reply is to meet it."""

    conversation: Conversation
    kind: str
    value: Any

    @cached_property
    def key(self) -> str:
        """Results are stored by it, so a row keeps them in any set and under any name."""
        asked = [self.conversation.request_fields(), self.kind, self.value]
        return digest(json.dumps(asked, sort_keys=True), length=20)

    @property
    def in_words(self) -> str:
        return f"{self.kind} {json.dumps(self.value, ensure_ascii=False)}"

    def is_met(self, said: Said, by_rubric: Callable[[str], bool]) -> bool:
        match self.kind:
            case "contains" | "not_contains":
                return (self.value in said.text) == (self.kind == "contains")
            case "regex":
                with suppress(TimeoutError):
                    return bool(regex.search(self.value, said.text, timeout=REGEX_SECONDS))
            case "json_schema":
                with suppress(ValueError, RecursionError):
                    return _validator(self.value).is_valid(json.loads(said.text, parse_constant=int))  # refuses NaN
            case "tool":
                wanted = self.value.get("arguments", {})
                return any(call.name == self.value["name"] and _holds(call.arguments, wanted) for call in said.calls)
            case "rubric":
                return by_rubric(said.in_words)
        return False


def read_checks(conversation: Conversation, expect: Any) -> list[Check]:
    """From an object of kinds, or a list of such objects. Each kind has a value or a list of values."""
    require_storable({"expect": expect})
    checks = []
    for given in _listed(expect):
        if not isinstance(given, dict):
            raise InputError(f'expect should be an object such as {{"contains": "Paris"}}, not {brief(given)}')
        refuse_unknown_keys(dict.fromkeys(map(plain_word, given)), KINDS, "expectation")
        for kind, values in plain_keys(given, KINDS).items():
            try:
                checks += [Check(conversation, kind, _value(conversation, kind, each)) for each in _listed(values)]
            except (InputError, ValueError, OverflowError, RecursionError, regex.error) as error:
                raise InputError(f"expect.{kind}: {one_line(getattr(error, 'message', error))}") from None
    if len(checks) > MAX_IN_A_ROW:
        raise InputError(f"it has more than the limit of {MAX_IN_A_ROW} expectations")
    return checks


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _value(conversation: Conversation, kind: str, given: Any) -> Any:
    if kind == "tool":
        return _tool(conversation, given if isinstance(given, dict) else {"name": given})
    if kind == "json_schema":
        if not isinstance(given, dict) or len(json.dumps(given)) > MAX_SCHEMA_CHARACTERS:
            raise InputError(f"should be an object of at most {MAX_SCHEMA_CHARACTERS:,} characters")
        _validator(given)
    elif not isinstance(given, str) or not 0 < len(given) <= MAX_TEXT:
        raise InputError(f"should be a text of 1 to {MAX_TEXT:,} characters, not {brief(given)}")
    elif kind == "regex":
        _compile(given)
    return given


def _tool(conversation: Conversation, given: dict[str, Any]) -> dict[str, Any]:
    refuse_unknown_keys(given, ("name", "arguments"))
    if not (offered := [tool["function"]["name"] for tool in conversation.request_fields().get("tools", ())]):
        raise InputError("the row has no `tools`, so no model could call one")
    if given.get("name") not in offered:
        raise InputError(unknown_name("tool", given.get("name"), offered))
    if not isinstance(arguments := given.get("arguments") or {}, dict):
        raise InputError(f"arguments should be an object, not {brief(arguments)}")
    return {"name": given["name"]} | ({"arguments": arguments} if arguments else {})


def _compile(pattern: str) -> None:
    """A timeout bounds only the search. Compiling writes out each counted repeat, and those of groups may be nested."""
    counts = [(group, int(least)) for group, least in regex.findall(r"(\)?)\s*\{(\d+)", pattern)]
    nested = math.prod(least or 1 for group, least in counts if group)
    if nested * (sum(least for group, least in counts if not group) or 1) > _MAX_REPEATS:
        raise InputError(f"its counted repeats come to more than {_MAX_REPEATS:,}")
    regex.compile(pattern)


def _validator(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    """It fetches no `$ref`, and bounds the backtracking of a `pattern`."""
    return jsonschema_rs.validator_for(schema, offline=True, validate_formats=True)


def _holds(found: Any, wanted: Any) -> bool:
    """An object may have more keys than are wanted. A key that is wanted as null may be left out."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        return all(_holds(found.get(key), value) for key, value in wanted.items())
    return found == wanted and isinstance(found, bool) == isinstance(wanted, bool)
