"""Serves the battle judge, so that no Airflow worker loads it: `python -m tiltyard.judges.battle.service MODEL`."""

import threading
from collections.abc import Callable
from functools import partial

from fastapi import FastAPI, HTTPException

from tiltyard.errors import TiltyardError
from tiltyard.judges.battle import BattleJudge, reward_judge
from tiltyard.judges.battle.remote import Pair, Preference, Served
from tiltyard.judges.serving import judge_main
from tiltyard.submission.votes.judge_names import judge_name, split_revision


def create_app(name: str, load: Callable[[str], BattleJudge]) -> FastAPI:
    app, one_at_a_time = FastAPI(openapi_url=None), threading.Lock()
    model, judge = split_revision(name)[0], load(name)

    @app.get("/health")
    async def health() -> Served:
        return Served(model=model, name=judge.name)

    @app.post("/prefer")
    def prefer(pair: Pair) -> Preference:
        nonlocal judge
        try:
            with one_at_a_time:
                # A pod that starts after a new commit has that one, where the platform is pinned to an earlier.
                if pair.revision and judge.name != judge_name(model, pair.revision):
                    judge = load(f"{model}@{pair.revision}")
                return Preference(name=judge.name, winner=judge.prefer(pair.conversation, pair.left, pair.right))
        except TiltyardError as error:
            raise HTTPException(422, str(error)) from None

    return app


if __name__ == "__main__":
    judge_main("Serve a battle judge.", lambda name, token: create_app(name, partial(reward_judge, hub_token=token)))
