"""People's votes, retries and thumbs that still have their texts. Each is read as it is asked for, newest first."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from tiltyard.records import set_aside
from tiltyard.records.tables import battles, completions, feedback, transcripts
from tiltyard.records.transcripts import Entry, entry_of
from tiltyard.submission.chat import USER_SENDER, read_conversation
from tiltyard.submission.messages import Conversation, Message
from tiltyard.submission.names import digest
from tiltyard.submission.votes.feedback import Feedback
from tiltyard.submission.votes.learning import Label, LabelSource

Condition = sa.ColumnElement[bool]
# Of a voter and the models. It is asked before the texts are parsed, which is most of the work.
IsWanted = Callable[[str | None, tuple[str, str]], bool]


class StoredLabel(Label, frozen=True):
    """What is derived from it must go when `person` is forgotten, or when texts as old as `timestamp` expire."""

    person: str
    timestamp: datetime
    voter: str | None
    models: tuple[str, str]  # of the chosen reply and the rejected one. A thumb has its model twice


def votes(db: sa.Connection, is_wanted: IsWanted) -> Iterator[StoredLabel]:
    for row in _stream(db, _with_texts(battles).where(_is_vote(db)).order_by(battles.c.id.desc())):
        sides = ("left", "right") if row.winner == "left" else ("right", "left")
        models = (row.left_id, row.right_id) if row.winner == "left" else (row.right_id, row.left_id)
        if not is_wanted(row.voter, models) or not (entry := entry_of(row, row.battle_id)):
            continue
        conversation, chosen, rejected = map(entry.texts.get, ("conversation", *(f"{side}_reply" for side in sides)))
        if None not in (conversation, chosen, rejected):
            yield _label("vote", entry, row.voter, models, read_conversation(conversation), chosen, rejected)


def retries(db: sa.Connection, is_wanted: IsWanted) -> Iterator[StoredLabel]:
    """The last reply of a chain of retries is chosen over each earlier one."""
    own, later = completions.c, completions.alias()
    # One list of the retried ids is far quicker than a look at every completion.
    in_chain = own.retry_of.is_not(None) | own.completion_id.in_(sa.select(later.c.retry_of))
    query = _with_texts(completions).where(in_chain, set_aside.is_heard(db, own.voter))
    last_after: dict[str, sa.Row[Any]] = {}  # of the chains whose start is still to be read
    for row in _stream(db, query.order_by(own.timestamp.desc())):
        # An app may name the reply before, or always the first one.
        last = last_after.pop(row.completion_id, None) or last_after.get(row.retry_of)
        if row.retry_of:
            last_after.setdefault(row.retry_of, last or row)
        if last and (label := _retry(last, row, is_wanted)):
            yield label


def _retry(kept: sa.Row[Any], retried: sa.Row[Any], is_wanted: IsWanted) -> StoredLabel | None:
    """A reply that failed or was cut off says nothing of taste, and a thumb outweighs what a retry implies."""
    models = kept.submission_id, retried.submission_id
    is_clear = kept.thumbs_up is not False and not retried.thumbs_up and kept.voter == retried.voter
    if not (is_clear and kept.outcome == retried.outcome == "answered" and all(models)):
        return None
    if not is_wanted(kept.voter, models):
        return None
    new, old = (_chat(row, replies=1) for row in (kept, retried))
    if not (new and old and new.texts["messages"] == old.texts["messages"]):  # the user may have edited their message
        return None
    [chosen], [rejected] = new.texts["replies"], old.texts["replies"]
    return _label("retry", old, kept.voter, models, _conversation(old), chosen, rejected)


def gateway_thumbs(db: sa.Connection, is_wanted: IsWanted) -> Iterator[StoredLabel]:
    """In the arena, a thumb is for the chosen reply."""
    query = _with_texts(completions).add_columns(battles.c.left_id, battles.c.right_id, battles.c.winner)
    query = query.outerjoin(battles, battles.c.battle_id == completions.c.completion_id)
    for row in _stream(db, query.where(_is_gateway_thumb(db)).order_by(completions.c.timestamp.desc())):
        place = int(row.winner == "right")
        model = row.submission_id or (row.left_id, row.right_id)[place]
        if is_wanted(row.voter, (model, model)) and (entry := _chat(row, replies=1 if row.submission_id else 2)):
            yield _thumb(entry, row.voter, model, _conversation(entry), entry.texts["replies"][place], row.thumbs_up)


def feedback_thumbs(db: sa.Connection, is_wanted: IsWanted) -> Iterator[StoredLabel]:
    """Chaiverse's thumb is on a conversation. It is taken to be for the model's last reply."""
    for row in _stream(db, _with_texts(feedback).where(_is_feedback_thumb(db)).order_by(feedback.c.id.desc())):
        if not is_wanted(row.sender, (row.submission_id,) * 2) or not (entry := entry_of(row, row.conversation_id)):
            continue
        given = Feedback(**entry.texts | {"thumbs_up": row.thumbs_up})
        messages = [
            Message(role="user" if each.sender == USER_SENDER else "assistant", content=each.message)
            for each in given.messages
            if not each.deleted
        ]
        if last := max((place for place, each in enumerate(messages) if each.role == "assistant"), default=0):
            conversation = Conversation(messages=messages[:last], bot_name=given.bot_name)
            yield _thumb(entry, row.sender, row.submission_id, conversation, messages[last].content, row.thumbs_up)


def count_since(db: sa.Connection, since: datetime | None) -> dict[LabelSource, int]:
    """It reads no texts, so it also counts duplicates and others that make no label."""

    def count(table: sa.Table, condition: Condition) -> int:
        query = sa.select(sa.func.count()).join_from(table, transcripts, table.c.transcript_id == transcripts.c.id)
        # An imported vote keeps its own time, and its transcript has that of the import.
        is_new = (table.c.timestamp > since) | (transcripts.c.timestamp > since) if since else sa.true()
        return db.execute(query.where(condition, is_new)).scalar_one()

    is_retry = completions.c.retry_of.is_not(None) & (completions.c.outcome == "answered")
    return {
        "vote": count(battles, _is_vote(db)),
        "retry": count(completions, is_retry & set_aside.is_heard(db, completions.c.voter)),
        "thumb": count(completions, _is_gateway_thumb(db)) + count(feedback, _is_feedback_thumb(db)),
    }


def _is_vote(db: sa.Connection) -> Condition:
    # The cast keeps SQLite from sorting the texts, as it would after a search of the kinds' index.
    is_human = sa.cast(battles.c.kind, sa.Text) == "human"
    return is_human & battles.c.transcript_id.is_not(None) & (battles.c.winner != "tie") & set_aside.counted(db)


def _is_gateway_thumb(db: sa.Connection) -> Condition:
    own = completions.c
    return own.thumbs_up.is_not(None) & (own.outcome == "answered") & set_aside.is_heard(db, own.voter)


def _is_feedback_thumb(db: sa.Connection) -> Condition:
    return feedback.c.thumbs_up.is_not(None) & set_aside.is_heard(db, feedback.c.sender)


def _with_texts(table: sa.Table) -> sa.Select[Any]:
    query = sa.select(table, transcripts.c.person, transcripts.c.document.label("transcript"))
    return query.outerjoin_from(table, transcripts, table.c.transcript_id == transcripts.c.id)


def _stream(db: sa.Connection, query: sa.Select[Any]) -> Iterator[sa.Row[Any]]:
    with db.execute(query.execution_options(yield_per=100)) as rows:
        yield from rows


def _chat(completion: sa.Row[Any], replies: int) -> Entry | None:
    """A text completion has no messages. Of several choices, nobody knows which one the user saw."""
    entry = entry_of(completion, completion.completion_id)
    return entry if entry and entry.texts.get("messages") and len(entry.texts["replies"]) == replies else None


def _conversation(chat: Entry) -> Conversation:
    return Conversation.of([Message.model_validate(each) for each in chat.texts["messages"]])


def _thumb(entry: Entry, voter: str, model: str, conversation: Conversation, reply: str, is_up: bool) -> StoredLabel:
    chosen, rejected = (reply, None) if is_up else (None, reply)
    return _label("thumb", entry, voter, (model, model), conversation, chosen, rejected)


def _label(
    source: LabelSource,
    entry: Entry,
    voter: str | None,
    models: tuple[str, str],
    conversation: Conversation,
    chosen: str | None,
    rejected: str | None,
) -> StoredLabel:
    """A thumb can be changed and a chain of retries can grow. Their ids then change, as features are cached by id."""
    content = () if source == "vote" else (conversation.key, repr(chosen), repr(rejected))
    return StoredLabel(
        id=f"{source}-{digest(entry.person, entry.name, *content, length=24)}" if content else entry.name,
        source=source,
        conversation=conversation,
        chosen=chosen and _tidied(chosen),
        rejected=rejected and _tidied(rejected),
        person=entry.person,
        timestamp=entry.timestamp,
        voter=voter,
        models=models,
    )


def _tidied(reply: str) -> str:
    """A provider's reply can hold half of a surrogate pair, with which no training's files could be written."""
    return reply.strip().encode(errors="replace").decode()
