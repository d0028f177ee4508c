"""Reads votes from a file: Tiltyard's own export, a spreadsheet's, or FastChat's."""

import gc
import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from tiltyard.arena.timestamps import Timestamps
from tiltyard.errors import InputError
from tiltyard.evaluation.message_formats import messages_of, unpacked
from tiltyard.evaluation.rows import Row, RowFile, plain_keys, plain_word
from tiltyard.submission.chat import ChatRequest, read_conversation
from tiltyard.submission.messages import Conversation
from tiltyard.submission.votes.battle import VOTE_KINDS, VoteKind, Winner
from tiltyard.validation import brief, explain, keyword

MAX_NAME = 500
DERIVED_ID = "file-"  # how the id of a row without its own starts
WINNER_COLUMNS: dict[str, Winner] = {"winner_model_a": "left", "winner_model_b": "right", "winner_tie": "tie"}
HEADERS = [("left", "right", "winner"), ("model_a", "model_b", "winner"), ("model_a", "model_b", *WINNER_COLUMNS)]
DETAIL_COLUMNS = frozenset({"voter", "judge", "timestamp", "tstamp", "conversation", "left_reply", "right_reply"})
_TIES = ("tie", "tied", "tievote", "draw", "equal", "neither", "both_bad", "bothbad", "bothbad_vote", "both_good")
_KIND_OF_TIE = re.compile(r"tie_?\(.*\)")  # such as `tie (bothbad)` and `tie (inconsistent)`
_FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
_SIDES: dict[str, Winner] = {"left": "left", "leftvote": "left", "right": "right", "rightvote": "right"}
LABELS: dict[str, Winner] = _SIDES | dict.fromkeys(_TIES, "tie")
FASTCHAT_LABELS: dict[str, Winner] = {**LABELS, "model_a": "left", "model_b": "right"}

_REPLY_COLUMNS = ("left_reply", "right_reply")
_NO_DETAILS = (None,) * 5
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class FileVote(NamedTuple):
    line: int  # in a JSON array, the item's position
    battle_id: str
    left: str
    right: str
    winner: Winner
    kind: VoteKind
    voter: str | None = None
    timestamp: datetime | None = None
    conversation: Conversation | None = None
    left_reply: str | None = None
    right_reply: str | None = None


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Searching a million new tuples for cycles, again and again, would take nearly as long as reading them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def read_votes(path: Path) -> list[FileVote]:
    """Every vote of the file, or an InputError that names the first bad line."""
    file = RowFile(path, HEADERS, optional={"battle_id", "kind", *DETAIL_COLUMNS}, texts=_REPLY_COLUMNS)
    parsed: list[tuple[int, str | None, tuple[Any, ...]]] = []
    own_ids: set[str] = set()
    timestamps = Timestamps(lambda: (_time_of(row) for _, row in file))
    content = hashlib.sha256()
    for line, row in file:
        try:
            vote = _vote(row)
            own_id = _optional_name(row, "battle_id") if "battle_id" in row else None
            details = _NO_DETAILS if DETAIL_COLUMNS.isdisjoint(row) else _details(row, timestamps)
        except InputError as error:
            raise file.refusal(line, error) from None
        if own_id is not None:
            if own_id in own_ids:
                raise file.refusal(line, f"battle_id {brief(own_id)} is used twice")
            own_ids.add(own_id)
        content.update(_fingerprint(vote, details))
        parsed.append((line, own_id, vote + details))
    if not parsed:
        raise InputError(f"{path} has no votes")
    stem = f"{DERIVED_ID}{content.hexdigest()[:20]}"
    return [
        FileVote._make((line, own_id or f"{stem}-{index}", *fields))
        for index, (line, own_id, fields) in enumerate(parsed, 1)
    ]


def alike_names(names: Iterable[str]) -> Iterator[str]:
    """A warning for each group of names that are probably one model, typed in several ways."""
    groups = defaultdict(list)
    for name in sorted(set(names)):
        # A mark between digits tells versions and sizes apart: 1.3b is not 13b.
        groups[re.sub(r"(?<!\d)[^\w+]|[^\w+](?!\d)|_", "", keyword(name))].append(name)
    for group in groups.values():
        if len(group) > 1:
            yield f"{' and '.join(map(brief, group[:5]))} are rated apart; if they are one model, spell it one way"


def vote_kind(row: Row) -> VoteKind:
    if (given := _optional_name(row, "kind")) is None:
        return "human"
    for kind in VOTE_KINDS:
        if plain_word(given) == kind:
            return kind
    raise InputError(f"unknown kind {brief(given)}; use human or judge")


def _vote(row: Row) -> tuple[str, str, Winner, VoteKind]:
    if "left" in row or not ("model_a" in row or "model_b" in row):
        left, right, labels = _name(row, "left"), _name(row, "right"), LABELS
    else:
        left, right, labels = _name(row, "model_a"), _name(row, "model_b"), FASTCHAT_LABELS
    if left == right:
        raise InputError(f"{brief(left)} is on both sides")
    is_flagged = "winner" not in row and not row.keys().isdisjoint(WINNER_COLUMNS)
    winner = _flagged_winner(row) if is_flagged else _named_winner(_name(row, "winner"), labels, left, right)
    return left, right, winner, vote_kind(row) if "kind" in row else "human"


def _flagged_winner(row: Row) -> Winner:
    flags = {winner: _FLAGS.get(keyword(str(row.get(column, "")))) for column, winner in WINNER_COLUMNS.items()}
    if None in flags.values() or sum(map(bool, flags.values())) != 1:
        given = [row.get(column) for column in WINNER_COLUMNS]
        raise InputError(f"one of {', '.join(WINNER_COLUMNS)} should be 1 and the others 0, not {brief(given)}")
    return next(winner for winner, is_set in flags.items() if is_set)


def _named_winner(label: str, labels: dict[str, Winner], left: str, right: str) -> Winner:
    word = plain_word(label)
    # The labels that other arenas use give way to a model of that name.
    if word not in ("left", "right", "tie", "model_a", "model_b") and label in (left, right):
        return _side_named(label, left, right)
    return labels.get(word) or ("tie" if _KIND_OF_TIE.fullmatch(word) else _side_named(label, left, right))


def _side_named(name: str, left: str, right: str) -> Winner:
    for spelling in (str, keyword):
        is_left, is_right = spelling(name) == spelling(left), spelling(name) == spelling(right)
        if is_left != is_right:
            return "left" if is_left else "right"
    raise InputError(f"unknown winner {brief(name)}; use left, right, tie, {brief(left)} or {brief(right)}")


def _name(row: Row, column: str) -> str:
    value = row.get(column)
    if (name := _tidy(column, value) if type(value) is str else _optional_name(row, column)) is None:
        raise InputError(f"{column} is missing")
    return name


def _optional_name(row: Row, column: str) -> str | None:
    if (value := row.get(column)) is None:
        return None
    if type(value) not in (str, int):
        raise InputError(f"{column} should be text, not {brief(value)}")
    return _tidy(column, value)


@lru_cache(maxsize=2**14)  # also makes a million rows share their few names
def _tidy(column: str, value: str | int) -> str | None:
    name = unicodedata.normalize("NFC", " ".join(_COLOUR_CODE.sub("", str(value)).split()))
    if len(name) > MAX_NAME or _UNPRINTABLE.search(name):
        raise InputError(f"{column} should be printable text of at most {MAX_NAME} characters, not {brief(name)}")
    return name or None


def _details(row: Row, timestamps: Timestamps) -> tuple[Any, ...]:
    chat = _conversation(row.get("conversation"))
    replies = [_reply(row, column) for column in _REPLY_COLUMNS]
    # Beside a conversation, an empty cell is a model that said nothing. Without one, it is a vote that has no texts.
    return _voter(row), timestamps.read(_time_of(row)), chat, *(replies if chat else [each or None for each in replies])


def _voter(row: Row) -> str | None:
    """FastChat calls the voter `judge`. For a model it is a list: the model and its prompt."""
    if isinstance(judge := row.get("judge"), list):
        row = row | {"judge": " ".join(map(str, judge))}
    return _optional_name(row, "voter") or _optional_name(row, "judge")


def _time_of(row: Row) -> object:
    return row.get("timestamp", row.get("tstamp"))


def _conversation(value: object) -> Conversation | None:
    # Other tools use this name for an id or a transcript, which is one more extra column.
    if not isinstance(value := unpacked(value), dict):
        return None
    body = plain_keys(value)
    if body.keys().isdisjoint({*ChatRequest.model_fields, "messages"}):
        return None
    if "messages" in body:
        body["messages"] = messages_of(body["messages"], "user")
    try:
        return read_conversation(body)
    except ValidationError as error:
        raise InputError(f"conversation: {explain(error)}") from None


def _reply(row: Row, column: str) -> str | None:
    if not isinstance(value := row.get(column), str | None):
        raise InputError(f"{column} should be text, not {brief(value)}")
    return value


def _fingerprint(vote: tuple[str, ...], details: tuple[Any, ...]) -> bytes:
    """Stored ids depend on these bytes: change them, and a file that was imported would count again."""
    text = "\t".join(vote)
    if details != _NO_DETAILS:
        voter, moment, chat, *replies = details
        turns = chat and [[turn.sender(), turn.text] for turn in chat.messages]
        scene = chat and [chat.memory, chat.prompt, chat.bot_name, chat.user_name, turns]
        text += f"\t{[voter, moment and moment.isoformat(), scene, *replies]!a}"
    return f"{text}\n".encode()
