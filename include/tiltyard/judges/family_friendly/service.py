"""Serves a judge, so that no Airflow worker loads it: `python -m tiltyard.judges.family_friendly.service MODEL`."""

import threading

from fastapi import FastAPI, HTTPException

from tiltyard.errors import InputError
from tiltyard.judges.family_friendly.classifiers import LoadedModel, judge_with
from tiltyard.judges.family_friendly.remote import Case, Ruling
from tiltyard.judges.files import fetch_judge
from tiltyard.judges.serving import judge_main


def create_app(model: LoadedModel) -> FastAPI:
    app, one_at_a_time = FastAPI(openapi_url=None), threading.Lock()

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "alive"}

    @app.post("/judge")
    def judge(case: Case) -> Ruling:
        """The policy comes with each request, so that the platform's settings stay the one place to edit it."""
        if case.spec.model != model.files.model:
            raise HTTPException(422, f"it serves {model.files.model}, not {case.spec.model}")
        try:
            chosen = judge_with(model, case.spec)
        except InputError as error:
            raise HTTPException(422, str(error)) from None
        with one_at_a_time:
            return Ruling(name=chosen.name, categories=chosen.categories, verdicts=chosen.judge(case.texts))

    return app


def main() -> None:
    judge_main("Serve a family-friendly judge.", lambda repo, token: create_app(LoadedModel(fetch_judge(repo, token))))


if __name__ == "__main__":
    main()
