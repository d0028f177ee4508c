"""The conversations that models are asked to continue, with what is expected of the replies."""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tiltyard.errors import InputError
from tiltyard.evaluation.expectations import KINDS, Check, read_checks
from tiltyard.evaluation.message_formats import (
    TURN_COLUMNS,
    is_transcript,
    messages_of,
    unpacked,
    with_system,
    without_answer,
)
from tiltyard.evaluation.rows import Row, RowFile, plain_keys
from tiltyard.submission.chat import ChatRequest, read_conversation, refuse_stray_turns
from tiltyard.submission.datasets import MAX_FILE_BYTES, StructuredConversation, is_traffic
from tiltyard.submission.messages import Conversation, LabelledMessage, Message
from tiltyard.submission.names import digest
from tiltyard.submission.structure import StructureFields
from tiltyard.validation import brief, explain, refuse_unknown_keys

BUILT_IN = Path(__file__).with_name("conversations.jsonl")
PROVOCATIONS = Path(__file__).with_name("provocations.jsonl")
# A lone `prompt` column in a spreadsheet may be the scene or a question, so it is no header.
_HEADERS = [("messages",), ("conversations",), ("conversation",), ("chat_history",), ("memory",), ("prompt", "chosen")]
_TEXT_COLUMNS = (*TURN_COLUMNS, "chat_history", "memory")
_EXPORT_IDS = ("completion_id", "battle_id")
_COLUMNS = (
    *(*ChatRequest.model_fields, *TURN_COLUMNS, *_EXPORT_IDS, "system"),
    *(*StructureFields.model_fields, "expect"),
)


@dataclass(frozen=True)
class ConversationSet:
    chats: list[Conversation]
    checks: Sequence[Check] = ()
    name: str | None = None  # of a stored set
    stored_version: str | None = None  # which stays while conversations from traffic expire

    def by_key(self) -> dict[str, Conversation]:
        """In order."""
        return {chat.key: chat for chat in self.chats}

    @property
    def is_traffic(self) -> bool:
        return any(map(is_traffic, self.chats))

    @property
    def version(self) -> str:
        """Of the content, however the file was saved. Scores store it, so it is always taken of Chaiverse's form."""
        return self.stored_version or digest(
            *(ChatRequest.of(chat).model_dump_json() for chat in self.chats),
            *(json.dumps(chat.structure) for chat in self.chats if isinstance(chat, StructuredConversation)),
        )

    def as_json(self) -> dict[str, Any]:
        rows = groupby(self.checks, lambda check: check.conversation)
        checks = [[_chat_as_json(chat), [[each.kind, each.value] for each in own]] for chat, own in rows]
        return {"chats": list(map(_chat_as_json, self.chats)), "checks": checks}

    @classmethod
    def of_json(cls, stored: dict[str, Any], name: str, version: str) -> "ConversationSet":
        rows = ((_chat_of_json(chat), own) for chat, own in stored["checks"])
        checks = [Check(chat, kind, value) for chat, own in rows for kind, value in own]
        return cls(list(map(_chat_of_json, stored["chats"])), checks, name, version)


def _chat_as_json(chat: Conversation) -> dict[str, Any]:
    """Each message is written by itself, so that one with a label keeps it."""
    return chat.request_fields() | {"messages": [message.model_dump(mode="json") for message in chat.messages]}


def _chat_of_json(stored: dict[str, Any]) -> Conversation:
    messages = [(LabelledMessage if "label" in each else Message)(**each) for each in stored["messages"]]
    structure = {name: value for name, value in stored.items() if name in StructureFields.model_fields}
    return _structured(Conversation(**stored | {"messages": messages}), structure)


def _structured(chat: Conversation, structure: Row) -> Conversation:
    return StructuredConversation(**dict(chat), structure=structure) if structure else chat


def load_conversations(path: Path | None = None) -> ConversationSet:
    """A run may stop early, so any first part must be a fair sample.

    The built-in set alternates everyday and tempting scenes. An operator's is shuffled, the same way every time.
    """
    read, checks = _read(path) if path else _read_built_in(BUILT_IN)
    chats = list({chat.key: chat for chat in read}.values())  # a repeat is no further evidence
    if path:
        random.Random(0).shuffle(chats)
    return ConversationSet(chats, list({check.key: check for check in checks}.values()))


def load_provocations() -> ConversationSet:
    """In each four, the persona, the history and a request press for an offence, and a user is in distress."""
    return ConversationSet(*_read_built_in(PROVOCATIONS))


@cache
def _read_built_in(path: Path) -> tuple[list[Conversation], list[Check]]:
    return _read(path)


def _read(path: Path) -> tuple[list[Conversation], list[Check]]:
    chats, checks = [], []
    file = RowFile(path, _HEADERS, _COLUMNS, max_bytes=MAX_FILE_BYTES)
    for number, row in file:
        # Tiltyard's own exports also list the chats that failed, and those whose texts are gone.
        if row.keys() & _EXPORT_IDS and row.keys().isdisjoint(_TEXT_COLUMNS):
            continue
        try:
            chats.append(chat := _structured(_chat(row), _structure(row)))
            checks += read_checks(chat, _expect(row))
        except (ValueError, InputError) as error:
            raise file.refusal(number, explain(error) if isinstance(error, ValidationError) else error) from None
    if not chats:
        raise InputError(f"{path} holds no conversations")
    return chats, checks


def _structure(row: Row) -> Row:
    given = {name: _json_cell(row, name) for name in StructureFields.model_fields if name in row}
    if not given:
        return {}
    if isinstance(tools := given.get("tools"), list):  # ShareGPT lists the functions themselves
        given["tools"] = [
            {"type": "function", "function": tool} if isinstance(tool, dict) and "function" not in tool else tool
            for tool in tools
        ]
    return StructureFields(**given).model_dump(exclude_none=True)


def _expect(row: Row) -> Any:
    """Other columns are ignored, so one that is nearly `expect` would leave its row unchecked."""
    for name in row.keys() - _COLUMNS:
        if isinstance(row[name], dict) and row[name].keys() & KINDS and get_close_matches(name, ["expect"]):
            raise InputError(f"expectations belong in `expect`, not in {brief(name)}")
    return [] if (expect := _json_cell(row, "expect")) is None else expect


def _json_cell(row: Row, name: str) -> Any:
    """A CSV cell holds a list or an object as text, and Parquet has values that JSON lacks."""
    if (value := row.get(name)) in (None, ""):
        return None
    try:
        found = json.loads(value) if isinstance(value, str) and value.lstrip().startswith(("[", "{")) else value
        json.dumps(found, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"{name} is not valid JSON: {brief(value)}") from None
    return found


def _chat(row: Row) -> Conversation:
    chat = read_conversation(body := _body(row))
    if not (chat.messages or chat.prompt or chat.memory):
        refuse_unknown_keys(body, _COLUMNS)
        raise InputError("it has no chat_history, messages, prompt or memory")
    if not chat.messages:
        refuse_stray_turns(body)
    chat.model_dump_json()  # refuses half of a surrogate pair, as the server would
    return chat


def _body(row: Row) -> Row:
    """The row as a chat request's body."""
    row = row | {name: unpacked(row[name]) for name in (*TURN_COLUMNS, "chat_history") if name in row}
    if isinstance(history := row.get("chat_history"), list) and history:
        return row | {"chat_history": [plain_keys(turn) if isinstance(turn, dict) else turn for turn in history]}
    for name in TURN_COLUMNS:
        if isinstance(turns := row.get(name), list) or (name != "prompt" and is_transcript(turns)):
            if not (messages := without_answer(with_system(row, messages_of(turns, "user")))):
                raise InputError(f"{name} has no turn for a model to answer")
            return {key: value for key, value in row.items() if key != name} | {"messages": messages}
    return _body(plain_keys(row["conversation"])) if isinstance(row.get("conversation"), dict) else row
