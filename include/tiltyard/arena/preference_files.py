"""Reads people's preferences between two replies, to test a judge against."""

from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from tiltyard.arena import vote_files
from tiltyard.errors import InputError
from tiltyard.evaluation.message_formats import (
    SPEAKER,
    TURN_COLUMNS,
    is_transcript,
    messages_of,
    with_system,
    without_answer,
)
from tiltyard.evaluation.rows import Row, RowFile
from tiltyard.submission.chat import read_conversation
from tiltyard.submission.messages import Conversation, Message
from tiltyard.submission.votes.battle import Battle, Winner
from tiltyard.validation import brief, explain

HEADERS = [("input", "output_1", "output_2", "label"), ("chosen", "rejected"), *vote_files.HEADERS]
# A spreadsheet's column becomes one of fractions as soon as it has an empty row.
LLMBAR_LABELS: dict[str, Winner] = {"1": "left", "1.0": "left", "2": "right", "2.0": "right"}

_REPLY_COLUMNS = ("chosen", "rejected", "output_1", "output_2")


class _LlmBarRow(BaseModel):
    input: str
    output_1: str
    output_2: str
    label: int | str


class _TrlRow(BaseModel):
    chosen: Any
    rejected: Any


def read_preferences(path: Path) -> list[Battle]:
    """The file's votes by people, each with its conversation and both replies."""
    file = RowFile(path, HEADERS, [*TURN_COLUMNS, "system", "kind"], texts=_REPLY_COLUMNS)
    rows = iter(file)
    first = next(rows, None)
    if first is None:
        raise InputError(f"{path} has no rows")
    if first[1].keys() & {"winner", *vote_files.WINNER_COLUMNS}:
        battles = [Battle(**_without_none(vote._asdict())) for vote in vote_files.read_votes(path)]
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
        kind=vote_files.vote_kind(row),
        winner=winner,
        conversation=chat,
        left_reply=left,
        right_reply=right,
    )


def _from_llmbar(row: Row) -> tuple[Conversation, str, str, Winner]:
    pair = _LlmBarRow.model_validate(row)
    if (winner := LLMBAR_LABELS.get(str(pair.label).strip())) is None:
        raise InputError(f"unknown label {brief(pair.label)}; use 1 or 2")
    return Conversation.asking(pair.input), pair.output_1, pair.output_2, winner


def _from_trl(row: Row, index: int) -> tuple[Conversation, str, str, Winner]:
    pair = _TrlRow.model_validate(row)
    if is_transcript(pair.chosen) and is_transcript(pair.rejected):
        history, chosen, rejected = _split_transcripts(pair.chosen, pair.rejected)
    else:
        history, chosen = _split_messages("chosen", pair.chosen)
        other_history, rejected = _split_messages("rejected", pair.rejected)
        if history and other_history and history != other_history:
            raise InputError("chosen and rejected differ before their last reply")
    # Some sets repeat the whole conversation in both replies, beside a prompt or in place of one.
    prompts = (_prompt(row[name]) for name in ("prompt", *TURN_COLUMNS) if row.get(name))
    if not (history := history or next(prompts, [])):
        raise InputError("prompt is missing")
    chat = read_conversation({"messages": with_system(row, history)})
    # The sides alternate, or a judge that always says "left" would be perfect.
    return (chat, rejected, chosen, "right") if index % 2 else (chat, chosen, rejected, "left")


def _prompt(given: Any) -> list[Row]:
    """A transcript ends with an open `Assistant:`."""
    return without_answer(messages_of(given, "user")) if is_transcript(given) else messages_of(given, "user")


def _split_transcripts(chosen: str, rejected: str) -> tuple[list[Row], str, str]:
    """At the last reply that both reach. One reply may itself quote a dialogue."""
    ends = (found.end() for found in SPEAKER.finditer(chosen) if found[1].lower() == "assistant")
    end = max((end for end in ends if chosen[:end].rstrip() == rejected[:end].rstrip()), default=0)
    if not end or all("\n\nhuman:" in whole[end:].lower() for whole in (chosen, rejected)):
        raise InputError("chosen and rejected differ before their last reply")
    return messages_of(chosen[:end], "user")[:-1], chosen[end:].strip(), rejected[end:].strip()


def _split_messages(column: str, given: Any) -> tuple[list[Row], str]:
    messages = [{"role": "assistant", "content": given}] if is_transcript(given) else messages_of(given, "assistant")
    if not messages or messages[-1]["role"] != "assistant":
        raise InputError(f"{column} should end with the assistant's reply")
    return messages[:-1], Message.model_validate(messages[-1]).text


def _without_none(fields: Row) -> Row:
    return {name: value for name, value in fields.items() if value is not None}
