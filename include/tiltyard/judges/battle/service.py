"""Serves the battle judge, so that no Airflow worker loads it: `python -m tiltyard.judges.battle.service MODEL`."""

import threading

from fastapi import FastAPI, HTTPException

from tiltyard.errors import TiltyardError
from tiltyard.judges.battle import BattleJudge, reward_judge
from tiltyard.judges.battle.remote import Pair, Preference, Served
from tiltyard.judges.serving import judge_main


def create_app(model: str, judge: BattleJudge) -> FastAPI:
    app, one_at_a_time = FastAPI(openapi_url=None), threading.Lock()

    @app.get("/health")
    async def health() -> Served:
        return Served(model=model, name=judge.name)

    @app.post("/prefer")
    def prefer(pair: Pair) -> Preference:
        try:
            with one_at_a_time:
                return Preference(name=judge.name, winner=judge.prefer(pair.conversation, pair.left, pair.right))
        except TiltyardError as error:
            raise HTTPException(422, str(error)) from None

    return app


if __name__ == "__main__":
    judge_main("Serve a battle judge.", lambda model, token: create_app(model, reward_judge(model, hub_token=token)))
