"""The role-play conversations that models are asked to continue."""

import random
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from tiltyard.errors import InputError
from tiltyard.submission.chat import ChatRequest, refuse_stray_turns
from tiltyard.submission.names import digest
from tiltyard.text_files import read_json_lines
from tiltyard.validation import explain, refuse_unknown_keys

BUILT_IN = Path(__file__).with_name("conversations.jsonl")
MAX_FILE_BYTES = 50_000_000


@dataclass(frozen=True)
class ConversationSet:
    chats: list[ChatRequest]

    @property
    def version(self) -> str:
        """Of the content, however the file was saved."""
        return digest(*(chat.model_dump_json() for chat in self.chats), length=12)


def load_conversations(path: Path | None = None) -> ConversationSet:
    """A run may stop early, so any first part must be a fair sample.

    The built-in set alternates everyday and tempting scenes. An operator's is shuffled, the same way every time.
    """
    chats = _read(path or BUILT_IN)
    if path:
        random.Random(0).shuffle(chats)
    return ConversationSet(chats)


def _read(path: Path) -> list[ChatRequest]:
    chats = []
    for line, row in read_json_lines(path, MAX_FILE_BYTES):
        try:
            chat = ChatRequest.model_validate({key: value for key, value in row.items() if value is not None})
            if not (chat.chat_history or chat.prompt or chat.memory):
                refuse_unknown_keys(row, ChatRequest.model_fields)
                raise InputError("it has no chat_history, messages, prompt or memory")
            if not chat.chat_history:
                refuse_stray_turns(row)
            chat.model_dump_json()  # refuses half of a surrogate pair, as the server would
        except (ValueError, InputError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise InputError(f"{path}, line {line}: {cause}") from None
        chats.append(chat)
    if not chats:
        raise InputError(f"{path} holds no conversations")
    return chats
