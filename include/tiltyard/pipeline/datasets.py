"""The conversations that scores and battles use, and the named sets that operators add."""

from collections import Counter
from collections.abc import Collection, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from tiltyard.errors import InputError
from tiltyard.evaluation.conversations import ConversationSet, load_conversations
from tiltyard.pipeline.platform import Platform
from tiltyard.records import aliases, datasets
from tiltyard.records.datasets import UnknownDataset
from tiltyard.settings import Settings
from tiltyard.submission.datasets import Dataset, NewDataset, TrafficConversation, TrafficSample
from tiltyard.submission.messages import Conversation, Message
from tiltyard.submission.names import digest
from tiltyard.submission.runs import now
from tiltyard.validation import about_field, unknown_name

LATEST_CHATS = 200_000  # among which a sample is drawn
MOST_OF_A_CHAT = 3
MOST_OF_A_USER = 20  # or a tenth of the sample, if that is more
_MOST_READ, _READ_AT_ONCE = 20_000, 200


def conversations(db: Connection, settings: Settings, name: str | None = None) -> ConversationSet:
    """The named set, or else the platform's default one. Raises UnknownDataset if it is gone, or all its texts are."""
    if not (name := name or settings.dataset):
        return load_conversations(settings.conversations_path)
    about, content = datasets.get(db, name), datasets.content(db, name)
    if about.alias is None:
        return ConversationSet.of_json(content, name, about.version)
    texts = dict(datasets.texts(db, content))
    if not (chats := [_chat(each, texts[each]) for each in content if texts.get(each)]):
        raise UnknownDataset(
            f"all the conversations of the data set {name} have expired or been erased. An operator can sample it "
            f"again: tiltyard datasets add {name} --from-traffic {about.alias} --replace"
        )
    return ConversationSet(list[Conversation](chats), name=name, stored_version=about.version)


def default_conversations(platform: Platform) -> ConversationSet:
    with platform.db.read() as db:
        return conversations(db, platform.settings)


def from_files(db: Connection, settings: Settings) -> Iterator[ConversationSet]:
    """Every set that is not from traffic."""
    yield load_conversations(settings.conversations_path)
    yield from (conversations(db, settings, name) for name in datasets.names(db) if not datasets.get(db, name).alias)


def find(platform: Platform) -> list[Dataset]:
    with platform.db.read() as db:
        return [_described(db, platform.settings, name) for name in datasets.names(db)]


def add_file(platform: Platform, asked: NewDataset, path: Path, user: str) -> Dataset:
    with about_field("file"):
        read = load_conversations(path)
    counts = {"conversations": len(read.chats), "expectations": len(read.checks)}
    return _add(platform, asked, read.as_json(), **counts, alias=None, version=read.version, created_by=user)


def add_traffic(platform: Platform, asked: TrafficSample, user: str) -> Dataset:
    with platform.db.read() as db:
        if not (ids := _sample(db, asked)):
            if asked.alias not in (known := aliases.find(db)):
                raise InputError(unknown_name("alias", asked.alias, known, only_if_alike=True), "alias")
            raise InputError(
                f"the gateway has answered no chat for {asked.alias} in the last {asked.days:g} days whose texts are "
                f"still kept (gateway_text_days is {platform.settings.gateway_text_days:g})",
                "days",
            )
    counts = {"conversations": len(ids), "expectations": 0}
    return _add(platform, asked, ids, **counts, alias=asked.alias, version=digest(*ids), created_by=user)


def remove(platform: Platform, name: str) -> Dataset:
    """Battles and checks on its conversations stay, and count again in any set that has those."""
    with platform.db.write() as db:
        if (found := _described(db, platform.settings, name)).is_default:
            raise InputError(f"{name} is the platform's default data set; change the setting `dataset` first")
        datasets.remove(db, name)
    return found


def _add(platform: Platform, asked: NewDataset, content: Any, **about: Any) -> Dataset:
    """Adding the very same set again changes nothing."""
    with platform.db.write() as db:
        if asked.replace or asked.name not in datasets.names(db):
            datasets.save(db, Dataset(name=asked.name, created_at=now(), **about), content)
        elif datasets.content(db, asked.name) != content:
            raise InputError(
                f"there is a data set named {asked.name} already; choose another name, or use `--replace`", "name"
            )
        return _described(db, platform.settings, asked.name)


def _described(db: Connection, settings: Settings, name: str) -> Dataset:
    return datasets.get(db, name).model_copy(update={"is_default": name == settings.dataset})


def _chat(completion_id: str, texts: dict[str, Any]) -> TrafficConversation:
    chat = Conversation.of([Message(**each) for each in texts["messages"]])
    return TrafficConversation(**dict(chat), completion_id=completion_id)


def _sample(db: Connection, asked: TrafficSample) -> list[str]:
    """Distinct conversations, with few from any one chat or user. A key's unnamed users may be many, so have no cap."""
    taken: dict[str, str] = {}
    of_chat, of_user, sated = Counter[tuple[str, str]](), Counter[str](), set[str]()
    for completion_id, voter, texts in _candidates(db, asked, sated):
        chat = Conversation.of([Message(**each) for each in texts["messages"]])
        whose = voter, texts.get("conversation_id") or repr(chat.messages[:2])
        if chat.key in taken or of_chat[whose] >= MOST_OF_A_CHAT:
            continue
        taken[chat.key] = completion_id
        if len(taken) == asked.sample:
            break
        of_chat[whose] += 1
        of_user[voter] += 1
        if texts.get("user") and of_user[voter] >= max(MOST_OF_A_USER, asked.sample // 10):
            sated.add(voter)
    return list(taken.values())


def _candidates(db: Connection, asked: TrafficSample, sated: Collection[str]) -> Iterator[tuple[str, str, Any]]:
    """Users take turns, and so do each user's chats. Beyond that the order is random, and the same every time."""
    rows = datasets.answered(db, asked.alias, now() - timedelta(days=asked.days), LATEST_CHATS)
    rows.sort(key=lambda row: digest(row.completion_id))
    for group in ("chat", "voter"):
        rows = _in_turns(rows, group)
    read = 0
    for start in range(0, len(rows), _READ_AT_ONCE):
        part = [row for row in rows[start : start + _READ_AT_ONCE] if row.voter not in sated]
        if (read := read + len(part)) > _MOST_READ:
            return
        texts = dict(datasets.texts(db, [row.completion_id for row in part]))
        for row in part:
            if row.voter not in sated and texts.get(row.completion_id, {}).get("messages"):  # not a text completion
                yield row.completion_id, row.voter, texts[row.completion_id]


def _in_turns(rows: list[Any], group: str) -> list[Any]:
    """The first of each group, then the second of each, and so on."""
    seen, turns = Counter[str](), {}
    for row in rows:
        seen[getattr(row, group)] += 1
        turns[row.completion_id] = seen[getattr(row, group)]
    return sorted(rows, key=lambda row: turns[row.completion_id])
