"""Serves one sequence classifier as a judge of replies or of battles, so that no Airflow worker loads it."""

import argparse
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import uvicorn
from fastapi import FastAPI, HTTPException

from tiltyard.errors import InputError, TiltyardError, TransientError
from tiltyard.judges.battle import BattleJudge, learned_judge
from tiltyard.judges.battle.reward import RewardJudge
from tiltyard.judges.bodies import Case, Pair, Preference, Ruling
from tiltyard.judges.family_friendly.classifiers import ReplyClassifier, judge_with
from tiltyard.judges.files import JudgeFiles, fetch_judge
from tiltyard.submission.votes.judge_names import split_revision

LoadedT = TypeVar("LoadedT")


class HeldClassifier:
    """In memory in one form and at one revision: those that were last asked for."""

    def __init__(self, name: str, load: Callable[[JudgeFiles], Any], hub_token: str | None) -> None:
        model, revision = split_revision(name)
        self.files = fetch_judge(model, hub_token, revision)
        self._load, self._loaded = load, load(self.files)
        self._hub_token, self._one_at_a_time = hub_token, threading.Lock()
        self._learned: BattleJudge | None = None

    @contextmanager
    def using(self, name: str, load: Callable[[JudgeFiles], LoadedT]) -> Iterator[LoadedT]:
        model, revision = split_revision(name)
        with self._turn():
            if model != (files := self.files).model:
                raise InputError(f"it serves {files.model}, not {model}")
            # A pod that starts after a new commit has that one, where the platform is pinned to an earlier.
            if revision and not files.revision.startswith(revision):
                files = fetch_judge(model, self._hub_token, revision)
            if (files, load) != (self.files, self._load):
                self._loaded, self.files, self._load = load(files), files, load
            yield self._loaded

    @contextmanager
    def judging(self, pair: Pair) -> Iterator[BattleJudge]:
        """The version of the learned judge that was last asked for is held beside the classifier."""
        if pair.head is None:
            with self.using(pair.judge, RewardJudge) as chosen:
                yield chosen
            return
        with self._turn():
            if self._learned is None or self._learned.name != pair.judge:
                self._learned = learned_judge(pair.judge, pair.head, hub_token=self._hub_token)
            yield self._learned

    @contextmanager
    def _turn(self) -> Iterator[None]:
        try:
            with self._one_at_a_time:
                yield
        except TiltyardError as error:
            raise HTTPException(503 if isinstance(error, TransientError) else 422, str(error)) from None


def create_app(classifier: HeldClassifier) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "alive", "name": classifier.files.name}

    @app.post("/judge")
    def judge(case: Case) -> Ruling:
        with classifier.using(case.spec.model, ReplyClassifier) as model:
            chosen = judge_with(model, case.spec)
            return Ruling(
                name=chosen.name, categories=chosen.categories, verdicts=chosen.judge(case.texts, case.contexts)
            )

    @app.post("/prefer")
    def prefer(pair: Pair) -> Preference:
        with classifier.judging(pair) as chosen:
            return Preference(name=chosen.name, winner=chosen.prefer(pair.conversation, pair.left, pair.right))

    return app


def main(load: Callable[[JudgeFiles], Any]) -> None:
    """The model is loaded before the service listens, in the form that `load` gives it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub repo or a folder")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    try:
        classifier = HeldClassifier(options.model, load, os.environ.get("HF_TOKEN"))
    except TiltyardError as error:
        sys.exit(f"error: {error}")
    uvicorn.run(create_app(classifier), host=options.host, port=options.port, log_level="warning")
