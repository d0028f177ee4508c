"""Replies from a live submission. A blend has no server of its own: its members answer for it."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from tiltyard.errors import InputError, TransientError
from tiltyard.measurement.client import ServerClient, Unanswerable
from tiltyard.pipeline.platform import Platform
from tiltyard.records import submissions, traffic
from tiltyard.submission.chat import ChatAnswer, ChatRequest
from tiltyard.submission.record import Record


def chat(platform: Platform, submission_id: str, request: ChatRequest) -> ChatAnswer:
    with platform.db.read() as db:
        record = submissions.get(db, submission_id)
    if not record.is_live:
        raise InputError(f"{submission_id} is {record.status}; only a deployed or protected model answers")
    return reply(platform, record, request)


def chat_for_user(platform: Platform, submission_id: str, request: ChatRequest) -> ChatAnswer:
    """A chat that counts as the model's usage, which the platform's own measurements do not."""
    started = time.monotonic()

    def count(seconds: float | None) -> None:
        with platform.db.write() as db:
            traffic.add_chat(db, submission_id, seconds)

    try:
        answer = chat(platform, submission_id, request)
    except Unanswerable as error:
        raise InputError(str(error)) from None
    except TransientError:
        count(None)
        raise
    count(time.monotonic() - started)
    return answer


def reply(platform: Platform, record: Record, request: ChatRequest) -> ChatAnswer:
    if not record.is_blend:
        if record.endpoint is None:
            raise TransientError(f"the server of {record.submission_id} is not running")
        with ServerClient(record.endpoint, platform.settings.request_timeout_seconds) as client:
            return client.chat(request)
    members = [member for member in _members(platform, record) if member.is_live]
    if not members:
        raise InputError(f"no member of {record.submission_id} is live")
    if record.submission_type == "blend":
        return reply(platform, random.choice(members), request)
    with ThreadPoolExecutor(len(members)) as pool:
        answers = pool.map(lambda member: reply(platform, member, request), members)
        return max(answers, key=lambda answer: float("-inf") if answer.reward is None else answer.reward)


def require_blendable(platform: Platform, blend: Record) -> None:
    members = _members(platform, blend)
    problems = [
        f"member {member.submission_id} is {member.status}, not live" for member in members if not member.is_live
    ]
    problems += [f"member {member.submission_id} is itself a blend" for member in members if member.is_blend]
    if blend.submission_type == "reward_blend" and len({member.resolved_reward_model for member in members}) > 1:
        problems.append("the members of a reward_blend must share one reward model, or their scores do not compare")
    if problems:
        raise InputError("; ".join(problems))


def _members(platform: Platform, blend: Record) -> list[Record]:
    with platform.db.read() as db:
        return [submissions.get(db, member) for member in blend.submissions]
