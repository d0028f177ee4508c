"""Adds what a team at work has to a home that `large_arena` filled. Its servers are stand-ins, so none runs."""

from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from tests.support import tiny_models
from tests.support.results import measured
from tests.support.yard import FakeServers, Yard
from tiltyard.pipeline import lifecycle
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import compare, rating
from tiltyard.records import battles, decisions, studies, submissions
from tiltyard.records.decisions import SweepDecision
from tiltyard.records.gateway import completions, keys
from tiltyard.settings import Settings
from tiltyard.submission.chat import ChatRequest
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import Battle
from tiltyard.submission.votes.study import TunedVariant, TuneResult

CHAT = ChatRequest(chat_history=[{"sender": "user", "message": "My train is late. What can I do meanwhile?"}])
REPLIES = {
    "left_reply": "There is a bakery by platform 2. Shall I tell you what is good there?",
    "right_reply": "Wait.",
}


def occupy(home, live, chats):
    """Live models, an A/B test, an alias with a canary and its chats, keys, studies and past sweeps."""
    platform = Platform(Settings(home=home, memory_gb=200, live_quota=live, folder_roots=[home]))
    platform.servers = FakeServers()
    yard, rng = Yard(platform, tiny_models.causal(home / "variant")), np.random.default_rng(0)
    with patch("tiltyard.pipeline.deployments.deploy.await_completion", FakeServers.await_completion):
        jobs = [yard.live("admin", experiment="live", top_k=10 + number) for number in range(live)]
    ids = [job.submission_id for job in jobs]
    old, new = ids[:2]
    yard.act(jobs[0], "protect", "admin", test="finalists", rivals=ids[1:4], battles=1_000_000)
    for conf in ({"submission_id": old}, {"submission_id": new, "share": 0.1}):
        lifecycle.act(platform, yard.run("lifecycle", conf | {"action": "promote"}, "admin"))

    with platform.db.write() as db:
        for name in ids:
            submissions.save(db, measured(submissions.get(db, name)))
        battles.add(db, list(_battles(rng, ids)))
        for number in range(20):
            keys.create(db, keys.KeyRequest(name=f"app-{number}"), "admin")
        completions.add(db, [_completion(rng, number, old, new) for number in range(chats)])
        for number in range(2 * live):
            removal = SweepDecision(
                submission_id=f"org-model-{number}_v1", action="teardown", rule="retention_over", reason="Long inactive"
            )
            decisions.add(db, f"night-{number // 10}", removal)
        studies.save(db, tuned := yard.run("tune", {}), _tuning(rng, old, new))
    rating.refresh(platform)
    compare.report(platform, compared := yard.run("compare", {"new": new, "old": old, "battles": 0}, "admin"))
    platform.db.engine.dispose()
    return SimpleNamespace(new=new, old=old, compared=compared.key, tuned=tuned.key)


def _battles(rng, ids):
    """Each fights its neighbour, and an inactive model that connects it to the rest."""
    for number, name in enumerate(ids):
        for rival in (ids[number - 1], f"org-model-{number}_v1"):
            for turn, winner in enumerate(rng.choice(["left", "right"], 100)):
                fought = {"left": name, "right": rival, "winner": winner, "conversation": CHAT}
                yield Battle(battle_id=f"{name}-{rival}-{turn}", **fought, **REPLIES)


def _completion(rng, number, main, canary):
    side, name = ("canary", canary) if number % 10 == 0 else ("main", main)
    return completions.Completion(
        completion_id=f"chat-{number}",
        timestamp=now(),
        key_name="app-0",
        voter=f"app-0/{number // 50}",
        conversation=str(number // 50),
        retry_of=None,
        texts=None,
        outcome="answered",
        submission_id=name,
        alias="production",
        side=side,
        attempts=[completions.Tried(name, rng.uniform(1, 3))],
    )


def _tuning(rng, start, winner):
    variants = [
        TunedVariant(
            settings={"top_k": 11 + number},
            rating=90 - 3 * number,
            battles=60,
            latency=rng.uniform(1, 3),
            fate="worse_half" if number else "won",
            outcome="in the worse half of round 1" if number else "won",
        )
        for number in range(64)
    ]
    numbers = {"gain": 70, "low": 20, "high": 120, "battles": 4000}
    return TuneResult(start=start, winner=winner, settings={"top_k": 11}, variants=variants, notes=[], **numbers)
