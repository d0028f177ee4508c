"""The one reader of people's labels, for the judge's training and for the exports."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice

from sqlalchemy import Connection

from tiltyard.arena.voters import capped_weights
from tiltyard.pipeline.learning.counts import Counts
from tiltyard.pipeline.rights import is_operator
from tiltyard.records import labels, submissions
from tiltyard.records.labels import IsWanted, StoredLabel
from tiltyard.settings import Settings
from tiltyard.submission.messages import Conversation
from tiltyard.submission.names import digest
from tiltyard.submission.votes.learning import Label, LabelSource

_READERS: dict[LabelSource, list[Callable[[Connection, IsWanted], Iterator[StoredLabel]]]] = {
    "vote": [labels.votes],
    "retry": [labels.retries],
    "thumb": [labels.gateway_thumbs, labels.feedback_thumbs],
}
_VOTERS_SHARE = 0.1  # of the newest labels, while other voters have more


def stored_labels(db: Connection, settings: Settings, limit: int) -> list[StoredLabel]:
    """The newest `limit` of each source, weighted by the voters' caps."""
    found = []
    for source in _READERS:
        newest = _newest(db, settings, source, limit)
        weights = capped_weights([(label.voter, *label.models) for label in newest])
        found += [label.model_copy(update={"weight": weight}) for label, weight in zip(newest, weights, strict=True)]
    return found


def _newest(db: Connection, settings: Settings, source: LabelSource, limit: int) -> list[StoredLabel]:
    """A cap on weights would not keep one busy voter from pushing everyone else's labels out."""
    taken: Counter[str | None] = Counter()
    spare: list[StoredLabel] = []

    def has_their_share(voter: str | None) -> bool:
        return voter is not None and taken[voter] >= _VOTERS_SHARE * limit

    def within_shares() -> Iterator[StoredLabel]:
        for label in read_labels(db, settings, source, lambda who, _: len(spare) < limit or not has_their_share(who)):
            if has_their_share(label.voter):
                spare.append(label)
            else:
                taken[label.voter] += 1
                yield label

    return [*islice(within_shares(), limit), *spare][:limit]


def read_labels(db: Connection, settings: Settings, source: LabelSource, is_wanted: IsWanted) -> Iterator[StoredLabel]:
    """Newest first and unweighted. Of one person's labels on the same replies, only the newest is given.

    Another person's is a label of its own, which adds to the first or cancels it. So is a vote without a voter.
    """
    owners = submissions.column(db, "developer_uid")

    def is_impartial(voter: str | None, models: tuple[str, str]) -> bool:
        """Operators decide what is served anyway, and on one machine they submit every model."""
        return voter is None or voter not in map(owners.get, models) or is_operator(settings, voter)

    def has_safe_text(label: Label) -> bool:
        """The gateway marks its own. An app may also pass one on as feedback through the API, or in a vote file."""
        replies = (f"\n\n{reply}" for reply in (label.chosen, label.rejected) if reply)
        return any(reply.endswith(f"\n\n{settings.gateway_safe_text.strip()}") for reply in replies)

    readers = (read(db, lambda *who: is_impartial(*who) and is_wanted(*who)) for read in _READERS[source])
    with closing(Counts()) as seen:
        for label in heapq.merge(*readers, key=lambda label: label.timestamp, reverse=True):
            whose = digest(label.voter, label.person, subject_of(label), length=24) if label.voter else label.id
            if label.chosen != label.rejected and not has_safe_text(label) and seen.add(whose, 1) == 1:
                yield label


def subject_of(label: Label) -> str:
    """The same for the same conversation and replies, whichever was preferred."""
    return subject(label.conversation, label.chosen, label.rejected)


def subject(conversation: Conversation, *replies: str | None) -> str:
    return digest(conversation.key, *sorted(reply.strip() for reply in replies if reply is not None), length=24)
