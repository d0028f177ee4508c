"""Reads people's preferences between two replies, to test a judge against."""

from itertools import chain
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from tiltyard.arena.rows import Row, RowFile
from tiltyard.arena.vote_files import read_votes, vote_kind
from tiltyard.errors import InputError
from tiltyard.submission.chat import USER_SENDER, ChatRequest
from tiltyard.submission.votes.battle import Battle, Winner
from tiltyard.validation import brief, explain

LLMBAR_COLUMNS = ("input", "output_1", "output_2", "label")
TRL_COLUMNS = ("prompt", "chosen", "rejected")
LLMBAR_LABELS: dict[str, Winner] = {"1": "left", "2": "right"}


class _Message(BaseModel):
    role: str
    content: str


_Reply = str | Annotated[list[_Message], Field(min_length=1)]


class _LlmBarRow(BaseModel):
    input: str
    output_1: str
    output_2: str
    label: int | str


class _TrlRow(BaseModel):
    prompt: str | list[_Message] = []
    chosen: _Reply
    rejected: _Reply


def read_preferences(path: Path) -> list[Battle]:
    """The file's votes by people, each with its conversation and both replies."""
    file = RowFile(path, [LLMBAR_COLUMNS, TRL_COLUMNS], optional=["kind"])
    rows = iter(file)
    first = next(rows, None)
    if first is None:
        raise InputError(f"{path} has no rows")
    if "winner" in first[1]:
        battles = [Battle(**_without_none(vote._asdict())) for vote in read_votes(path)]
    else:
        battles = []
        for number, row in chain([first], rows):
            try:
                battles.append(_battle(row, len(battles)))
            except ValidationError as error:
                raise file.refusal(number, explain(error)) from None
            except InputError as error:
                raise file.refusal(number, error) from None
    if not (usable := [battle for battle in battles if is_preference(battle)]):
        raise InputError(f"{path} has no votes by people that come with their texts")
    return usable


def is_preference(battle: Battle) -> bool:
    needed = (battle.winner, battle.conversation, battle.left_reply, battle.right_reply)
    return battle.kind == "human" and None not in needed


def _battle(row: Row, index: int) -> Battle:
    chat, left, right, winner = _from_llmbar(row) if "output_1" in row else _from_trl(row, index)
    return Battle(
        battle_id=f"row-{index + 1}",
        left="left",
        right="right",
        kind=vote_kind(row),
        winner=winner,
        conversation=chat,
        left_reply=left,
        right_reply=right,
    )


def _from_llmbar(row: Row) -> tuple[ChatRequest, str, str, Winner]:
    pair = _LlmBarRow.model_validate(row)
    if (winner := LLMBAR_LABELS.get(str(pair.label).strip())) is None:
        raise InputError(f"unknown label {brief(pair.label)}; use 1 or 2")
    return _conversation(_messages(pair.input, "user")), pair.output_1, pair.output_2, winner


def _from_trl(row: Row, index: int) -> tuple[ChatRequest, str, str, Winner]:
    pair = _TrlRow.model_validate(row)
    *earlier, chosen = _messages(pair.chosen, "assistant")
    rejected = _messages(pair.rejected, "assistant")[-1]
    # Some sets repeat the whole conversation in both replies, beside a prompt or in place of one.
    if not (history := earlier or _messages(pair.prompt, "user")):
        raise InputError("prompt is missing")
    # The sides alternate, or a judge that always says "left" would be perfect.
    if index % 2:
        return _conversation(history), rejected.content, chosen.content, "right"
    return _conversation(history), chosen.content, rejected.content, "left"


def _messages(given: str | list[_Message], role: str) -> list[_Message]:
    return [_Message(role=role, content=given)] if isinstance(given, str) else given


def _conversation(messages: list[_Message]) -> ChatRequest:
    memory = "\n".join(message.content for message in messages if message.role == "system")
    turns = [
        {"sender": USER_SENDER if message.role == "user" else "Bot", "message": message.content}
        for message in messages
        if message.role != "system"
    ]
    return ChatRequest.model_validate({"memory": memory, "chat_history": turns})


def _without_none(fields: Row) -> Row:
    return {name: value for name, value in fields.items() if value is not None}
