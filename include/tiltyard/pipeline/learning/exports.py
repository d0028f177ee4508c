"""Labels as the rows that TRL trains on, and battles as they are stored."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any

from sqlalchemy import Connection

from tiltyard.errors import InputError
from tiltyard.pipeline.learning.counts import Counts
from tiltyard.pipeline.learning.labels import read_labels, subject_of
from tiltyard.pipeline.learning.trl_messages import prompt_messages, reply_messages
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import Forbidden
from tiltyard.records import battles
from tiltyard.settings import Settings
from tiltyard.submission.votes.battle import VoteKind
from tiltyard.submission.votes.learning import ExportFormat, Label, LabelSource

Row = dict[str, Any]
Rows = Iterator[tuple[Label, Row]]

_SOURCES: dict[ExportFormat, list[LabelSource]] = {"dpo": ["vote", "retry"], "kto": ["thumb"]}


def whole_battles(
    platform: Platform, submission_id: str | None = None, kind: VoteKind | None = None, *, for_operator: bool
) -> Iterator[Row]:
    """Every voted battle, in a form that imports again."""
    with platform.db.read() as db:
        for battle in battles.voted(db, submission_id=submission_id, kind=kind):
            shown = battle.as_shown(to_operator=for_operator)
            # The row does not name the chat's author, so an import would put the texts beyond `forget`.
            yield (shown.without_texts() if battle.is_from_traffic else shown).model_dump(mode="json")


def training_rows(
    platform: Platform,
    form: ExportFormat = "dpo",
    submission_id: str | None = None,
    kind: VoteKind = "human",
    *,
    for_operator: bool,
) -> Iterator[Row]:
    if kind == "judge" and form == "kto":
        raise InputError("the kto format holds thumbs, and a judge gives none; its votes are in the dpo format")
    if kind == "human" and not for_operator:
        raise Forbidden("only an operator may export people's texts; ask for the kind `judge` to get a judge's pairs")
    with platform.db.read() as db:
        if kind == "judge":
            yield from _by_majority(partial(_judged, db, submission_id, for_operator))
        else:
            yield from _by_majority(partial(_peoples, db, platform.settings, form, submission_id))


def _peoples(db: Connection, settings: Settings, form: ExportFormat, submission_id: str | None) -> Rows:
    for source in _SOURCES[form]:
        for label in read_labels(db, settings, source, lambda _, models: submission_id in (None, *models)):
            yield label, _row(label, label.models, "human")


def _judged(db: Connection, submission_id: str | None, for_operator: bool) -> Rows:
    was_withheld = was_shown = False
    for battle in battles.voted(db, submission_id=submission_id, kind="judge"):
        if not (battle.conversation and battle.has_texts) or battle.winner == "tie" or battle.failure:
            continue
        if not battle.as_shown(to_operator=for_operator).has_texts:
            was_withheld = True
            continue
        sides = [(battle.left, str(battle.left_reply).strip()), (battle.right, str(battle.right_reply).strip())]
        (winner, chosen), (loser, rejected) = sides if battle.winner == "left" else sides[::-1]
        if chosen != rejected:
            was_shown = True
            texts = {"conversation": battle.conversation, "chosen": chosen, "rejected": rejected}
            label = Label(id=battle.battle_id, source="vote", **texts)
            yield label, _row(label, (winner, loser), "judge")
    if was_withheld and not was_shown:
        raise Forbidden("only an operator may export these battles, as their conversations are from an app's traffic")


def _by_majority(read: Callable[[], Rows]) -> Iterator[Row]:
    """A trainer takes no weights. So the same replies get one row, as most labels have it, or none if those are level.

    `datasets` takes its schema from the start of a file, so a row of each shape comes first.
    """
    of_each_shape: dict[frozenset[tuple[str, ...]], tuple[Label, Row]] = {}
    with closing(Counts()) as leads:
        for label, row in read():
            leads.add(subject_of(label), _direction(label))
            of_each_shape.setdefault(_shape(row), (label, row))

        def is_kept(label: Label, row: Row) -> bool:
            return bool(row["prompt"]) and leads.add(subject_of(label), 0) * _direction(label) > 0

        if not all(is_kept(*each) for each in of_each_shape.values()):  # a later row may have that shape too
            of_each_shape.clear()
            for label, row in read():
                if (shape := _shape(row)) not in of_each_shape and is_kept(label, row):
                    of_each_shape[shape] = label, row
        for label, row in chain(of_each_shape.values(), read()):
            if is_kept(label, row):
                subject = subject_of(label)
                leads.add(subject, -leads.add(subject, 0))
                yield row


def _direction(label: Label) -> int:
    """Opposite for two labels that disagree."""
    if label.chosen is None or label.rejected is None:
        return -1 if label.chosen is None else 1
    return 1 if label.chosen < label.rejected else -1


def _shape(row: Row) -> frozenset[tuple[str, ...]]:
    """The keys that its messages have, in each column."""
    return frozenset((name, *message) for name, value in row.items() if isinstance(value, list) for message in value)


def _row(label: Label, models: tuple[str, str], kind: VoteKind) -> Row:
    chat = label.conversation
    replies = [reply_messages(chat, reply) for reply in (label.chosen, label.rejected) if reply is not None]
    row: Row = {"prompt": prompt_messages(chat)}
    if label.source == "thumb":
        return row | {"completion": replies[0], "label": label.chosen is not None, "model": models[0]}
    row |= {"chosen": replies[0], "rejected": replies[1], "chosen_model": models[0], "rejected_model": models[1]}
    return row | {"kind": kind, "source": label.source}
