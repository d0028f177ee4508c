"""Random comparisons, imports, scores and promotions by several users. The truth is planted, and known to the test."""

import random
from contextlib import suppress

import pytest

from tests.pipeline.ranking.helpers import compared, use_conversations
from tests.support.databases import on_sqlite
from tests.support.gateways import move_alias
from tests.support.scores import answer, score
from tiltyard.errors import InputError, TiltyardError, TransientError
from tiltyard.pipeline.ranking import judged_battles
from tiltyard.records import aliases

# Each model's owner and strength. One 400 points behind wins a tenth of its battles.
MODELS = {"weak": ("ann", 0), "fair": ("ben", 400), "rude": ("ann", 800), "good": ("ben", 800), "mute": ("ann", 1200)}
USERS = ["ann", "ben", "stranger", "admin"]


@on_sqlite
@pytest.mark.parametrize("seed", range(6))
def test_if_compared_never_promotes_a_model_that_its_evidence_does_not_pass(
    yard, field, ordered, vote, monkeypatch, seed
):
    rng = random.Random(seed)
    use_conversations(yard, 40)
    yard.configure(deciding_votes=["human", "judge", "combined"][seed % 3])
    jobs = {name: yard.live(owner, model_name=name) for name, (owner, _) in MODELS.items()}
    names = {job.submission_id: name for name, job in jobs.items()}
    for name in MODELS.keys() - {"mute"}:  # which only its submitter ever scores
        score(yard, jobs[name], ["rude"] if name == "rude" else ["kind"])
    fails_on, has_compared, promoted = set(), set(), []

    def honest_winner(left, right):
        return "left" if rng.random() < 1 / (1 + 10 ** ((MODELS[right][1] - MODELS[left][1]) / 400)) else "right"

    def prefer(conversation, left, right):
        winner = honest_winner(left, right)
        if (right if winner == "left" else left) in fails_on:
            raise TransientError("no verdict")
        return winner

    monkeypatch.setattr(ordered, "prefer", prefer)
    monkeypatch.setattr(judged_battles, "chat", lambda platform, name, *_, **__: answer(names[name]))

    def present():
        with yard.platform.db.read() as db:
            return names[aliases.find(db)["production"].submission_id]

    def compare(new, old):
        fails_on.clear()
        fails_on.update(rng.choice([[], [], [new]]))
        conf = {"battles": rng.choice([0, 0, 3, 40]), "margin": rng.choice([0, 25, 25, 1000])}
        with suppress(TiltyardError):
            compared(yard, new, old, rng.choice([*USERS, MODELS[new][0]]), **conf)
            has_compared.add((new, old))

    def import_votes(new, old):
        """A crowd's, or a flood from one voter, who may be the submitter."""
        batch, flooder = rng.getrandbits(32), rng.choice([None, MODELS[new][0], "stranger"])
        rows = ((flooder or f"{batch}-{n}", "left" if flooder else honest_winner(new, old)) for n in range(60))
        lines = (f"{new},{old},{winner},{voter},{batch}-{n}\n" for n, (voter, winner) in enumerate(rows))
        vote("".join(lines), ",voter,battle_id")

    def score_again(new, old):
        score(yard, jobs[new], user=MODELS[new][0], samples=rng.choice([1, 20]))

    def move(new, old):
        move_alias(yard, "promote", rng.choice(["weak", "fair"]))

    def promote(new, old):
        before, user = present(), rng.choice([*USERS, "admin", "admin", "admin"])
        with suppress(InputError):
            move_alias(yard, "promote", new, user, if_compared=True)
        if present() != before:
            assert user == "admin" and (new, before) in has_compared
            assert MODELS[new][1] >= MODELS[before][1] and new not in ("rude", "mute")
            promoted.append(new)

    move(None, None)
    for _ in range(60):
        old = rng.choice([present()] * 4 + list(MODELS))
        new = rng.choice([name for name in MODELS if name != old])
        for step in rng.choices([compare, import_votes, score_again, move], [6, 2, 1, 1], k=rng.randint(1, 2)):
            step(new, old)
        promote(new, old)
    assert promoted, "a gate that never opens would pass too"
