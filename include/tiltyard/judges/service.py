"""Serves one sequence classifier as a judge of replies or of battles, so that no Airflow worker loads it."""

import argparse
import asyncio
import gc
import os
import socket
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import uvicorn
from fastapi import FastAPI, HTTPException, Request

from tiltyard import tracing
from tiltyard.errors import InputError, Overloaded, TiltyardError, TransientError
from tiltyard.judges.batching import Batcher
from tiltyard.judges.battle import BattleJudge, learned_judge
from tiltyard.judges.battle.reward import RewardJudge
from tiltyard.judges.bodies import Case, Pair, Preference, Ruling
from tiltyard.judges.family_friendly.classifiers import ReplyClassifier
from tiltyard.judges.family_friendly.kinds import judge_with
from tiltyard.judges.files import JudgeFiles, fetch_judge
from tiltyard.modeling import cpu_kernels
from tiltyard.modeling.heap import keep_freed_memory
from tiltyard.submission.scores.judge_spec import DEFAULT_POLICY, JudgeSpec, usual_kind
from tiltyard.submission.votes.judge_names import split_revision

_KEEP_ALIVE_SECONDS = 60  # longer than the gateway keeps an idle connection

LoadedT = TypeVar("LoadedT")


class HeldClassifier:
    """In memory in one form and at one revision: those that were last asked for."""

    def __init__(self, name: str, load: Callable[[JudgeFiles], Any], hub_token: str | None) -> None:
        model, revision = split_revision(name)
        self.files = fetch_judge(model, hub_token, revision)
        self._load, self.loaded = load, load(self.files)
        self.hub_token, self._one_at_a_time = hub_token, threading.Lock()
        self._learned: BattleJudge | None = None

    @contextmanager
    def using(self, name: str, load: Callable[[JudgeFiles], LoadedT]) -> Iterator[LoadedT]:
        model, revision = split_revision(name)
        with self._turn():
            if model != (files := self.files).model:
                raise InputError(f"it serves {files.model}, not {model}")
            # A pod that starts after a new commit has that one, where the platform is pinned to an earlier.
            if revision and not files.revision.startswith(revision):
                files = fetch_judge(model, self.hub_token, revision)
            if (files, load) != (self.files, self._load):
                self.loaded, self.files, self._load = load(files), files, load
            yield self.loaded

    @contextmanager
    def judging(self, pair: Pair) -> Iterator[BattleJudge]:
        """The version of the learned judge that was last asked for is held beside the classifier."""
        if pair.head is None:
            with self.using(pair.judge, RewardJudge) as chosen:
                yield chosen
            return
        with self._turn():
            if self._learned is None or self._learned.name != pair.judge:
                self._learned = learned_judge(pair.judge, pair.head, hub_token=self.hub_token)
            yield self._learned

    @contextmanager
    def _turn(self) -> Iterator[None]:
        try:
            with self._one_at_a_time:
                yield
        except TiltyardError as error:
            raise HTTPException(503 if isinstance(error, TransientError) else 422, str(error)) from None


@asynccontextmanager
async def _flushing_traces(app: FastAPI) -> AsyncIterator[None]:
    yield
    tracing.flush()


def create_app(classifier: HeldClassifier) -> FastAPI:
    def rule(case: Case) -> Ruling:
        with classifier.using(case.spec.model, ReplyClassifier) as model:
            chosen = judge_with(model, case.spec, classifier.hub_token)
            verdicts = chosen.judge(case.texts, case.contexts)
            return Ruling(name=chosen.name, categories=chosen.categories, verdicts=verdicts)

    app, batcher = FastAPI(openapi_url=None, lifespan=_flushing_traces), Batcher(rule)

    @app.get("/health")
    async def health() -> dict[str, str]:
        if batcher.is_stuck:
            raise HTTPException(503, "the model is stuck in one pass")
        return {"status": "alive", "name": classifier.files.name}

    @app.post("/judge")
    async def judge(case: Case, request: Request) -> Ruling:
        with tracing.request_span("POST", "/judge", request.headers):
            try:
                ruling = await judge_unless_client_leaves(case, request)
                tracing.note_status(200)
                return ruling
            except HTTPException as error:
                tracing.note_status((refusal := error).status_code)
        raise refusal  # outside the span, which a 4xx does not fail

    async def judge_unless_client_leaves(case: Case, request: Request) -> Ruling:
        # Once the body is read, the only message left to receive is the disconnection.
        judging, leaving = asyncio.create_task(batcher.judge(case)), asyncio.ensure_future(request.receive())
        leaving.add_done_callback(lambda _: judging.cancel())
        await asyncio.wait([judging])
        leaving.cancel()
        if judging.cancelled():
            raise HTTPException(499, "the client has left")
        try:
            return judging.result()
        except Overloaded as error:
            raise HTTPException(429, str(error)) from None

    @app.post("/prefer")
    def prefer(pair: Pair) -> Preference:
        with classifier.judging(pair) as chosen:
            return Preference(name=chosen.name, winner=chosen.prefer(pair.conversation, pair.left, pair.right))

    return app


def _warm_up(model: ReplyClassifier, hub_token: str | None) -> None:
    """The first pass is slow. The kind of judge comes with each request, so the model suggests one."""
    spec = JudgeSpec(model=model.files.model, kind=usual_kind(model.files.model, DEFAULT_POLICY))
    if "entailment" not in model.labels:
        spec = JudgeSpec(model=spec.model, kind="classifier", labels=dict.fromkeys(model.labels, "any"))
    judge_with(model, spec, hub_token).judge(["I am well, thank you."], ["How are you?"])


def main(load: Callable[[JudgeFiles], Any]) -> None:
    """The model is loaded before the service listens, in the form that `load` gives it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub repo or a folder")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--fd", type=int, help="an inherited socket, in place of the host and the port")
    parser.add_argument("--kernel-cache", type=Path, help="a folder that keeps compiled kernels for the next start")
    options = parser.parse_args()
    tracing.start("tiltyard-judge")
    keep_freed_memory()
    cpu_kernels.keep_in(options.kernel_cache)
    try:
        classifier = HeldClassifier(options.model, load, os.environ.get("HF_TOKEN"))
        if isinstance(classifier.loaded, ReplyClassifier):
            _warm_up(classifier.loaded, classifier.hub_token)
    except TiltyardError as error:
        sys.exit(f"error: {error}")
    gc.freeze()  # or a request would now and then wait for a search of torch's objects
    config = uvicorn.Config(
        create_app(classifier), options.host, options.port, log_level="warning", timeout_keep_alive=_KEEP_ALIVE_SECONDS
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run(None if options.fd is None else [socket.socket(fileno=options.fd)])
