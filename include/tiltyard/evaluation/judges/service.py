"""Serves one judge model, so that no Airflow worker loads it: `python -m tiltyard.evaluation.judges.service MODEL`."""

import argparse
import os
import sys
import threading

import uvicorn
from fastapi import FastAPI, HTTPException

from tiltyard.admission.judge_files import fetch_judge
from tiltyard.errors import InputError, TiltyardError
from tiltyard.evaluation.judges.classifiers import LoadedModel, judge_with
from tiltyard.evaluation.judges.remote import Case, Ruling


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
    parser = argparse.ArgumentParser(description="Serve a family-friendly judge.")
    parser.add_argument("model", help="a hub repo or a folder")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    try:
        model = LoadedModel(fetch_judge(options.model, os.environ.get("HF_TOKEN")))
    except TiltyardError as error:
        sys.exit(f"error: {error}")
    uvicorn.run(create_app(model), host=options.host, port=options.port, log_level="warning")


if __name__ == "__main__":
    main()
