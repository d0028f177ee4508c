"""Keeps a fit until something that it read has changed, as a million votes take seconds to rate."""

import threading
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakKeyDictionary

from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking.votes import version_of_inputs
from tiltyard.records import standings

FitT = TypeVar("FitT")


def kept_until_votes_change(fit: Callable[[Platform], FitT]) -> Callable[[Platform], FitT]:
    fitting = threading.Lock()
    kept: WeakKeyDictionary[Platform, tuple[object, FitT]] = WeakKeyDictionary()

    def latest(platform: Platform) -> FitT:
        with fitting:
            inputs = _inputs(platform)
            if platform not in kept or kept[platform][0] != inputs:
                kept.pop(platform, None)  # so that two large fits are never held at once
                kept[platform] = inputs, fit(platform)
            return kept[platform][1]

    return latest


def _inputs(platform: Platform) -> object:
    settings = platform.settings
    with platform.db.read() as db:
        scale = standings.last_fit(db, settings.deciding_votes).ratings
        return version_of_inputs(db), scale, settings.deciding_votes, settings.battle_judge
