"""Checks a data set's expectations on a new model and an old one."""

import logging
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

from sqlalchemy import Connection

from tiltyard.errors import InputError, Unanswerable
from tiltyard.evaluation.conversations import ConversationSet
from tiltyard.evaluation.expectations import Check, Said
from tiltyard.evaluation.regressions import Draws, RegressionTest
from tiltyard.judges.chat_endpoint import ChatEndpoint
from tiltyard.judges.rubric import meets_rubric
from tiltyard.pipeline.deployments.chat import whole_answer
from tiltyard.pipeline.deployments.waking import keep_awake
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import JudgeRole, Platform
from tiltyard.pipeline.waiting import Urgency, hold_machine
from tiltyard.polling import with_retries
from tiltyard.records import checks, submissions
from tiltyard.records.checks import Draw
from tiltyard.submission.datasets import CheckCounts, CheckReport, Regression
from tiltyard.submission.messages import Conversation, Message
from tiltyard.submission.record import Record
from tiltyard.submission.runs import Run
from tiltyard.submission.structure import calls_in
from tiltyard.validation import counted

log = logging.getLogger(__name__)

_SHOWN, SHOWN_CHARACTERS = 10, 400


def rubric_judge(platform: Platform, conversations: ConversationSet, judge: str | None = None) -> ChatEndpoint | None:
    """The first chat model among the comparison's judge and the settings' judges. None if no row has a rubric."""
    if not any(check.kind == "rubric" for check in conversations.checks):
        return None
    settings = platform.settings
    hosted = (name for name in (judge, settings.battle_judge) if name and settings.hosted(name))
    choices: list[tuple[JudgeRole, str]] = [("battle_judge", name) for name in hosted]
    choices += [("model_eval_judge", settings.model_eval_judge), ("battle_judge", settings.battle_judge)]
    for role, name in choices:
        if name and (endpoint := platform.judge_endpoint(role, name)):
            return ChatEndpoint(endpoint)
    raise InputError(
        "the data set has a `rubric`, which only a hosted chat model can judge. Name one as PROVIDER:MODEL in "
        "--judge, or in the setting battle_judge or model_eval_judge"
    )


def run_checks(
    platform: Platform, run: Run, new: str, old: str, conversations: ConversationSet, judge: str | None = None
) -> None:
    """Draws only what the stored draws leave open, so a second try goes on, and a second run is no second chance."""
    job = Job(platform, run, new)
    size, at_once = platform.settings.battles_per_round, platform.settings.battle_concurrency
    while True:
        with platform.db.read() as db:
            pair = submissions.get(db, new), submissions.get(db, old)
            test, draws = _stored(db, *pair, conversations)
        by_row = defaultdict(list)
        for check in conversations.checks:
            if test.needs_a_draw(draws[check.key]):
                by_row[repr(check.conversation)].append(check)
        if not (rows := list(by_row.values())):
            return
        log.info("Checking %s on both models", counted(len(rows), "row"))
        drawer = _Drawer(platform, new, old, draws, rubric_judge(platform, conversations, judge))
        with keep_awake(platform, [new, old]), job.leases():
            for start in range(0, len(rows), size):
                with hold_machine(job, Urgency.SCORE), ThreadPoolExecutor(at_once) as pool:
                    list(pool.map(drawer.draw, rows[start : start + size]))


def stored_checks(db: Connection, new: Record, old: Record, conversations: ConversationSet) -> CheckReport:
    test, draws = _stored(db, new, old, conversations)
    settled = [check for check in conversations.checks if not test.needs_a_draw(draws[check.key])]
    regressed = [check for check in settled if test.is_regression(draws[check.key])]
    passed = sum(test.is_passed(draws[check.key]) for check in settled)
    shown = [
        _regression(check, checks.first_lost(db, new.submission_id, old.submission_id, check.key))
        for check in regressed[:_SHOWN]
    ]
    cause, of_the_set = None, f" of the data set {conversations.name}" if conversations.name else ""
    if regressed:
        cause = (
            f"it fails {counted(len(regressed), 'expectation')}{of_the_set} that {old.submission_id} meets, "
            f"such as {shown[0].expected}"
        )
    elif unchecked := len(conversations.checks) - len(settled):
        cause = f"they have yet to be checked on {counted(unchecked, 'expectation')}{of_the_set}"
    counts = CheckCounts(passed=passed, failed=len(settled) - passed, regressions=len(regressed))
    return CheckReport(counts=counts, regressions=shown, cause=cause)


def _stored(
    db: Connection, new: Record, old: Record, conversations: ConversationSet
) -> tuple[RegressionTest, dict[str, Draws]]:
    totals = checks.totals(db, new.submission_id, old.submission_id) if conversations.checks else {}
    draws = {check.key: Draws(*totals.get(check.key, ())) for check in conversations.checks}
    return RegressionTest(len(draws), new.is_greedy and old.is_greedy), draws


def _regression(check: Check, lost: Draw) -> Regression:
    message, expected = check.conversation.last_text[-SHOWN_CHARACTERS:], start_of(check.in_words)
    return Regression(message=message, expected=expected, new_reply=lost.new_reply, old_reply=lost.old_reply)


def _shown(said: Said | Unanswerable) -> str:
    return start_of(said.in_words if isinstance(said, Said) else f"(no reply: {said})")


def start_of(text: str) -> str:
    """As any database takes it."""
    start = text[:SHOWN_CHARACTERS].replace("\0", "?").encode(errors="replace").decode()
    return start + "…" * (len(text) > SHOWN_CHARACTERS)


@dataclass(frozen=True)
class _Drawer:
    platform: Platform
    new: str
    old: str
    earlier: dict[str, Draws]
    judge: ChatEndpoint | None

    def draw(self, row: list[Check]) -> None:
        """One reply from each model serves all of a row's expectations."""
        said = [self._ask(name, row[0].conversation) for name in (self.new, self.old)]
        draws = [self._judged(check, said) for check in row]
        with self.platform.db.append() as db:
            checks.add(db, draws)

    def _ask(self, name: str, conversation: Conversation) -> Said | Unanswerable:
        """A model that refuses the row meets nothing. Any other failure says nothing of it, and fails the task."""

        def ask() -> Said | Unanswerable:
            try:
                answer = whole_answer(self.platform, name, conversation)
            except Unanswerable as error:
                return error
            message = answer.choices[0]["message"]
            calls = calls_in(Message.model_construct(role="assistant", tool_calls=message.get("tool_calls")))
            return Said((message["content"] or message.get("refusal") or "").strip(), calls)

        return with_retries(ask)

    def _judged(self, check: Check, said: list[Said | Unanswerable]) -> Draw:
        @cache  # so that equal replies get one verdict
        def by_rubric(reply: str) -> bool:
            judge = self.judge
            assert judge is not None
            return with_retries(lambda: meets_rubric(judge, check.value, check.conversation, reply))

        new_met, old_met = (isinstance(each, Said) and check.is_met(each, by_rubric) for each in said)
        new_reply, old_reply = map(_shown, said) if old_met and not new_met else (None, None)
        return Draw(
            self.new, self.old, check.key, self.earlier[check.key].total, new_met, old_met, new_reply, old_reply
        )
