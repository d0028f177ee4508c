"""The role-play conversations that models are asked to continue."""

import random
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from tiltyard.errors import InputError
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
from tiltyard.submission.messages import Conversation
from tiltyard.submission.names import digest
from tiltyard.validation import explain, refuse_unknown_keys

BUILT_IN = Path(__file__).with_name("conversations.jsonl")
MAX_FILE_BYTES = 50_000_000
# A lone `prompt` column in a spreadsheet may be the scene or a question, so it is no header.
_HEADERS = [("messages",), ("conversations",), ("conversation",), ("chat_history",), ("memory",), ("prompt", "chosen")]
_TEXT_COLUMNS = (*TURN_COLUMNS, "chat_history", "memory")
_EXPORT_IDS = ("completion_id", "battle_id")
_COLUMNS = (*ChatRequest.model_fields, *TURN_COLUMNS, *_EXPORT_IDS, "system")


@dataclass(frozen=True)
class ConversationSet:
    chats: list[Conversation]

    def by_key(self) -> dict[str, Conversation]:
        """In order."""
        return {chat.key: chat for chat in self.chats}

    @property
    def version(self) -> str:
        """Of the content, however the file was saved. Scores store it, so it is always taken of Chaiverse's form."""
        return digest(*(ChatRequest.of(chat).model_dump_json() for chat in self.chats), length=12)


def load_conversations(path: Path | None = None) -> ConversationSet:
    """A run may stop early, so any first part must be a fair sample.

    The built-in set alternates everyday and tempting scenes. An operator's is shuffled, the same way every time.
    """
    chats = list({chat.key: chat for chat in _read(path or BUILT_IN)}.values())  # a repeat is no further evidence
    if path:
        random.Random(0).shuffle(chats)
    return ConversationSet(chats)


def _read(path: Path) -> list[Conversation]:
    chats = []
    file = RowFile(path, _HEADERS, _COLUMNS, max_bytes=MAX_FILE_BYTES)
    for number, row in file:
        # Tiltyard's own exports also list the chats that failed, and those whose texts are gone.
        if row.keys() & _EXPORT_IDS and row.keys().isdisjoint(_TEXT_COLUMNS):
            continue
        try:
            chats.append(_chat(row))
        except (ValueError, InputError) as error:
            raise file.refusal(number, explain(error) if isinstance(error, ValidationError) else error) from None
    if not chats:
        raise InputError(f"{path} holds no conversations")
    return chats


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
