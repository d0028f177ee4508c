"""The sweep's latest runs, with the report of one. The Operations page polls this part."""

from typing import Any

from anyio import to_thread
from fastapi import APIRouter, Response

from tiltyard.console.context import Ctx
from tiltyard.console.pages.rendering import render
from tiltyard.console.past_runs import AirflowWithRuns
from tiltyard.polling import has_ended
from tiltyard.records import overview
from tiltyard.submission.runs import dag_id

router = APIRouter()

_RUNS = 7


@router.get("/operations/sweeps")
async def sweeps(ctx: Ctx, run: str = "") -> Response:
    """It has the report of `run`, or else of the latest."""
    airflow: AirflowWithRuns = ctx.request.app.state.airflow
    latest = await airflow.latest_runs(ctx.request, dag_id("nightly_sweep"), _RUNS)
    shown = next((each for each in latest.runs if each.run_id == run), next(iter(latest.runs), None))
    status = await airflow.run_status(ctx.request, shown) if shown and has_ended(shown.state) else None
    # Airflow also keeps the reports of earlier releases, which have fewer parts.
    report = {"kept": [], "unranked": [], "about_ratings": None, **status.report} if status and status.report else None

    def rendered() -> Response:
        cases = [*report["decisions"], *report["kept"], *report["unranked"]] if report else []
        with ctx.platform.db.read() as db:
            names = overview.briefs(db, {case["submission_id"] for case in cases})
        values: dict[str, Any] = {"latest": latest, "shown": shown, "status": status, "report": report}
        return render(ctx, "operations/sweeps.html", **values, names=names, most_rows=len(cases))

    return await to_thread.run_sync(rendered)
