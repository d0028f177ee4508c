"""Replies from a live submission, for the API, battles and scores."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tiltyard.errors import InputError, TransientError
from tiltyard.gateway.routing import Route, RoutingTable
from tiltyard.measurement.client import Overloaded, ServerClient, Unanswerable
from tiltyard.pipeline.platform import Platform
from tiltyard.records import submissions, traffic
from tiltyard.submission.chat import ChatAnswer, ChatRequest, ReplyLimit
from tiltyard.submission.record import Record

OnText = Callable[[str], None]  # given the reply so far, where the server can write it piece by piece


def chat(
    platform: Platform,
    submission_id: str,
    request: ChatRequest,
    on_text: OnText | None = None,
    limit: ReplyLimit | None = None,
) -> ChatAnswer:
    with platform.db.read() as db:
        record = submissions.get(db, submission_id)
    if not record.is_live:
        raise InputError(f"{submission_id} is {record.status}; only a deployed or protected model answers")
    return reply(platform, record, request, on_text, limit)


def chat_for_user(
    platform: Platform, submission_id: str, request: ChatRequest, user: str | None = None, on_text: OnText | None = None
) -> ChatAnswer:
    """A chat that counts as the model's usage, which the platform's own measurements do not.

    An alias answers as it does at the gateway, with its canary and its fallback.
    """
    with platform.db.read() as db:
        named = submissions.named(db, submission_id).submission_id
        choices = [] if named == submission_id else RoutingTable.load(db).choices(submission_id, user)
    *first, last = [choice.submission_id for choice in choices] or [named]
    # These do not stream, as a reply that has begun cannot give way to the next one's.
    for name in first:
        with suppress(TransientError):
            return _counted_chat(platform, name, request, None)
    return _counted_chat(platform, last, request, on_text)


def _counted_chat(platform: Platform, submission_id: str, request: ChatRequest, on_text: OnText | None) -> ChatAnswer:
    started = time.monotonic()

    def count(seconds: float | None) -> None:
        with platform.db.append() as db:
            traffic.add_chat(db, submission_id, seconds)

    try:
        answer = chat(platform, submission_id, request, on_text)
    except Unanswerable as error:
        raise InputError(str(error)) from None
    except Overloaded:
        count(None)
        raise
    except TransientError as error:
        count(None)
        raise type(error)(_what_to_do(platform, error)) from None
    count(time.monotonic() - started)
    return answer


def _what_to_do(platform: Platform, error: TransientError) -> str:
    """It does not name the model, which a battle must keep back."""
    minutes = platform.settings.reconcile_minutes
    when = f"within {minutes} min" if minutes else "when an operator triggers tiltyard_reconcile"
    return (
        f"the model did not answer ({error}). A server that has stopped is started again {when}. "
        "Try again then; if it lasts, ask an operator to run `tiltyard doctor`"
    )


def reply(
    platform: Platform,
    record: Record,
    request: ChatRequest,
    on_text: OnText | None = None,
    limit: ReplyLimit | None = None,
) -> ChatAnswer:
    """The record need not be live yet."""

    def ask(server: Route, on_text: OnText | None = None) -> ChatAnswer:
        with ServerClient(str(server.endpoint), platform.settings.request_timeout_seconds) as client:
            return client.stream_chat(request, on_text) if on_text else client.chat(request, limit)

    members = _members(platform, record) if record.is_blend else []
    live = {member.submission_id: Route.of(member) for member in members if member.is_live}
    if len(servers := RoutingTable(live, {}).servers(Route.of(record))) == 1:
        answering = next((each for each in members if each.submission_id == servers[0].submission_id), record)
        return ask(servers[0], on_text if answering.generation_params.candidates == 1 else None)
    with ThreadPoolExecutor(len(servers)) as pool:
        return max(pool.map(ask, servers), key=lambda answer: float("-inf") if answer.reward is None else answer.reward)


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
