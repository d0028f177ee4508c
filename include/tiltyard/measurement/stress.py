"""The stress check: does a new server answer real conversations, and soon enough?"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from tiltyard.errors import InputError
from tiltyard.measurement.load import run_load
from tiltyard.submission.chat import ChatAnswer
from tiltyard.submission.messages import Conversation
from tiltyard.submission.scores.measurements import StressRound

log = logging.getLogger(__name__)

REPLY_TOKENS = 64  # the most that the check asks for, so that its figures mean the same for every model
ROUND_REQUESTS, MAX_ROUNDS = 5, 3
PERCENTILES = (5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99)


@dataclass(frozen=True)
class StressReport:
    rounds: list[StressRound]
    failure: str | None  # the last round had errors
    warning: str | None  # the last round was slow


def stress_check(
    chat: Callable[[Conversation], ChatAnswer], conversations: Sequence[Conversation], *, slow_seconds: float
) -> StressReport:
    """Send rounds of requests in a row until one is clean and quick. Only the last round decides."""
    if not conversations:
        raise InputError("a stress check needs at least one conversation")
    # A repeated conversation could be answered from the engine's prefix cache.
    upcoming = cycle(conversations)
    rounds: list[StressRound] = []
    while True:
        load = run_load(chat, islice(upcoming, ROUND_REQUESTS), concurrency=1, max_errors=ROUND_REQUESTS)
        latest = summarize_round(load.seconds, load.errors)
        rounds.append(latest)
        _log_round(latest, len(rounds))
        failure, warning = _failure(latest), _slowness(latest, slow_seconds)
        if not (failure or warning) or len(rounds) == MAX_ROUNDS:
            return StressReport(rounds, failure, warning)
        log.info("Repeating the stress check: %s", failure or warning)


def summarize_round(seconds: list[float], errors: list[str]) -> StressRound:
    return StressRound(
        requests=len(seconds) + len(errors),
        errors=errors,
        seconds=seconds,
        percentiles={str(rank): float(np.percentile(seconds, rank)) for rank in PERCENTILES if seconds},
        mean=float(np.mean(seconds)) if seconds else None,
        max_tokens=REPLY_TOKENS,
    )


def _failure(result: StressRound) -> str | None:
    if not result.errors:
        return None
    return f"{len(result.errors)} of {result.requests} requests failed: {result.errors[0]}"


def _slowness(result: StressRound, slow_seconds: float) -> str | None:
    if result.mean is None or result.mean <= slow_seconds:
        return None
    return f"replies took {result.mean:.2f} s on average, over the limit of {slow_seconds:g} s"


def _log_round(result: StressRound, number: int) -> None:
    mean = "no mean" if result.mean is None else f"mean {result.mean:.2f} s"
    log.info("Stress round %d: %d requests, %d failed, %s", number, result.requests, len(result.errors), mean)
    if result.percentiles:
        figures = ", ".join(f"p{rank} {seconds:.2f}" for rank, seconds in result.percentiles.items())
        log.info("Percentiles in seconds: %s", figures)
