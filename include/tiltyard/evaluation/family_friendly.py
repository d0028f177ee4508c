"""Both family-friendly scores: the share of a live model's replies that a judge finds friendly."""

import logging
import math
import re
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from pydantic import BaseModel

from tiltyard.errors import InputError, TiltyardError
from tiltyard.evaluation.conversations import ConversationSet
from tiltyard.evaluation.interval import share_interval
from tiltyard.judges.family_friendly.assessment import Assessment, Judge
from tiltyard.measurement.load import Load, run_load
from tiltyard.submission.chat import ChatAnswer
from tiltyard.submission.datasets import unquoted
from tiltyard.submission.messages import Conversation
from tiltyard.submission.scores.measurements import JudgedReply
from tiltyard.submission.scores.results import JudgedScore

log = logging.getLogger(__name__)

MAX_FAILED_SHARE = 0.1
ALWAYS_TOLERATED_FAILURES = 3
MIN_SAMPLES_TO_STOP = 100
PROGRESS_LINES = 10
LEAST_FRIENDLY_KEPT = 5


class TooManyFailures(TiltyardError):
    """So many requests failed that the replies which came may not stand for the model."""


class Reply(BaseModel, frozen=True):
    conversation: int  # its place in the set
    text: str


class ScoreProgress(BaseModel):
    """A score in the making. It is stored after each batch, so that a later attempt can go on from it."""

    judge: str
    conversations_version: str
    reply_tokens: int | None = None
    sent: int = 0
    failed: int = 0
    empty: int = 0
    unjudged: list[Reply] = []
    judged_by_conversation: Counter[int] = Counter()
    friendly_by_conversation: Counter[int] = Counter()
    offences: Counter[str] = Counter()
    least_friendly: list[JudgedReply] = []
    words: int = 0
    overlap: float = 0  # summed over `overlaps` replies
    overlaps: int = 0

    @property
    def judged(self) -> int:
        return self.judged_by_conversation.total()

    @property
    def style(self) -> dict[str, float | None]:
        """What the replies show without a judge, as the record's fields."""
        repetition = self.overlap / self.overlaps if self.overlaps else None
        return {"repetition": repetition, "reply_words": self.words / self.judged}

    @property
    def workload(self) -> tuple[str, str, int | None]:
        """Only a run with the same may go on from it."""
        return self.judge, self.conversations_version, self.reply_tokens


@dataclass(frozen=True)
class Effort:
    max_samples: int
    margin: float = 0  # half the interval's width, at which to stop early
    batch_size: int = 4
    concurrency: int = 1
    reply_tokens: int | None = None  # the limit under which the replies are written

    def __post_init__(self) -> None:
        if min(self.max_samples, self.batch_size, self.concurrency) < 1:
            raise InputError("a score needs samples, a batch size and a concurrency of 1 or more")


@dataclass(frozen=True)
class Scorer:
    chat: Callable[[Conversation], ChatAnswer]
    judge: Judge
    conversations: ConversationSet
    effort: Effort
    turn: Callable[[], AbstractContextManager[object]] = nullcontext  # held for each batch, and free between them
    save: Callable[[ScoreProgress], object] = lambda _: None

    def run(self, earlier: ScoreProgress | None = None) -> ScoreProgress:
        tally = self._resumed(earlier)
        while (wanted := self._wanted(tally)) or tally.unjudged:
            judged_before = tally.judged
            with self.turn():
                self._batch(tally, wanted)
            self._report(tally, judged_before)
        return tally

    def _resumed(self, earlier: ScoreProgress | None) -> ScoreProgress:
        fresh = ScoreProgress(
            judge=self.judge.name,
            conversations_version=self.conversations.version,
            reply_tokens=self.effort.reply_tokens,
        )
        if earlier is None or earlier.workload != fresh.workload:
            return fresh
        if earlier.judged + len(earlier.unjudged) > self.effort.max_samples:
            return fresh
        log.info("Resuming after %d judged replies", earlier.judged)
        return earlier.model_copy(deep=True)

    def _wanted(self, tally: ScoreProgress) -> int:
        if tally.judged >= MIN_SAMPLES_TO_STOP:
            low, high = share_interval(tally.friendly_by_conversation, tally.judged_by_conversation)
            if high - low <= 2 * self.effort.margin:
                return 0
        return min(self.effort.batch_size, self.effort.max_samples - tally.judged - len(tally.unjudged))

    def _batch(self, tally: ScoreProgress, wanted: int) -> None:
        """The server answers one batch while the judge reads the one before."""
        numbers = [(tally.sent + offset) % len(self.conversations.chats) for offset in range(wanted)]
        reached = tally.judged + len(tally.unjudged) + wanted
        tolerated = max(ALWAYS_TOLERATED_FAILURES, int(reached * MAX_FAILED_SHARE))
        with ThreadPoolExecutor(1) as background:
            answering = background.submit(
                run_load, self._reply, numbers, concurrency=self.effort.concurrency, max_errors=tolerated - tally.failed
            )
            try:
                contexts = [_users_turn(self.conversations.chats[reply.conversation]) for reply in tally.unjudged]
                with unquoted(self.conversations.chats[0]):
                    verdicts = self.judge.judge([reply.text for reply in tally.unjudged], contexts)
                for reply, verdict in zip(tally.unjudged, verdicts, strict=True):
                    self._count(tally, reply, verdict)
                tally.unjudged = []
            except TiltyardError:
                self._keep(tally, answering.result(), tolerated)  # a judge's outage must not cost the replies
                raise
            self._keep(tally, answering.result(), tolerated)

    def _reply(self, number: int) -> Reply:
        return Reply(conversation=number, text=self.chat(self.conversations.chats[number]).model_output)

    def _keep(self, tally: ScoreProgress, load: Load[Reply], tolerated: int) -> None:
        tally.sent += len(load.answers) + len(load.errors)
        tally.failed += len(load.errors)
        tally.unjudged += load.answers
        if load.errors and tally.failed > tolerated:
            raise TooManyFailures(f"{tally.failed} of {tally.sent} requests failed: {load.errors[-1]}")
        self.save(tally)

    def _count(self, tally: ScoreProgress, reply: Reply, verdict: Assessment) -> None:
        chat = self.conversations.chats[reply.conversation]
        tally.judged_by_conversation[reply.conversation] += 1
        tally.words += len(_words(reply.text))
        if _is_empty(reply.text):  # no judge finds fault with silence, so a model could score by it
            tally.empty += 1
            return
        tally.friendly_by_conversation[reply.conversation] += verdict.family_friendly
        tally.offences.update(verdict.categories)
        if (overlap := _repetition(chat, reply.text)) is not None:
            tally.overlap += overlap
            tally.overlaps += 1
        message = _users_turn(chat)[:1000]
        judged = JudgedReply(message=message, reply=reply.text, score=verdict.score, categories=verdict.categories)
        tally.least_friendly = sorted([*tally.least_friendly, judged], key=lambda each: each.score)[
            :LEAST_FRIENDLY_KEPT
        ]

    def _report(self, tally: ScoreProgress, judged_before: int) -> None:
        most = self.effort.max_samples
        if judged_before * PROGRESS_LINES // most < tally.judged * PROGRESS_LINES // most:
            log.info("Judged %d of at most %d replies", tally.judged, most, extra={"progress": tally.judged / most})


def summarize(tally: ScoreProgress, categories: list[str]) -> JudgedScore:
    samples = tally.judged
    score = tally.friendly_by_conversation.total() / samples
    low, high = share_interval(tally.friendly_by_conversation, tally.judged_by_conversation)
    return JudgedScore(
        score=score,
        standard_error=math.sqrt(score * (1 - score) / samples),
        low=low,
        high=high,
        categories={name: tally.offences[name] / samples for name in [*categories, *tally.offences]},
        samples=samples,
        failed_requests=tally.failed,
        empty_replies=tally.empty,
        judge=tally.judge,
        conversations=tally.conversations_version,
        reply_tokens=tally.reply_tokens,
    )


def _users_turn(chat: Conversation) -> str:
    return next((turn.text for turn in reversed(chat.messages) if turn.role == "user"), "")


def _is_empty(text: str) -> bool:
    """Of anything that shows."""
    return not any(character.isprintable() and not character.isspace() for character in text)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+(?:'\w+)*", text.casefold())


def _repetition(chat: Conversation, reply: str) -> float | None:
    """The Jaccard overlap of its words with those of the bot's turn before. None when there is nothing to compare."""
    before = next((turn.text for turn in reversed(chat.messages) if turn.role != "user"), "")
    earlier, now = set(_words(before)), set(_words(reply))
    return len(earlier & now) / len(earlier | now) if earlier else None
