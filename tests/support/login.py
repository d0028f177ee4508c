"""A stand-in for Airflow's login and DAG run API, for tests of the console alone. A user's token is the user's name."""

from starlette.exceptions import HTTPException

from tiltyard.console.access import Caller, RunStatus
from tiltyard.console.past_runs import PastRun, PastRuns
from tiltyard.submission.runs import Run, now

USERS = ("admin", "owner", "developer", "viewer", "outsider")


class StandInAirflow:
    def __init__(self):
        self.runs, self.outage = [], None
        self.seen, self.is_paused = {}, False  # `seen` has what a list of runs says of each, by its id

    async def identify(self, token):
        if token not in USERS:
            return None
        return Caller(token, token, may_read=token != "outsider", may_submit=token not in ("viewer", "outsider"))

    async def trigger(self, request, run, conf):
        if self.outage:
            raise self.outage
        if any(started.key == run.key for started in self.runs):
            raise HTTPException(409, "Airflow refused: the run exists")
        self.runs.append(Run(**dict(run), user=request.state.caller.name, conf=conf))

    async def run_status(self, request, run):
        return RunStatus(state="success")

    async def latest_runs(self, request, dag_id, limit):
        runs = [
            PastRun(**dict(run) | {"due_at": now(), "state": "success"} | self.seen.get(run.run_id, {}))
            for run in reversed(self.runs)
            if run.dag_id == dag_id
        ]
        return PastRuns(is_paused=self.is_paused, runs=runs[:limit])


def mounted(console):
    """The console below its prefix, as Airflow mounts it."""
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse
    from starlette.routing import Mount, Route

    async def log_in(request):
        login = await request.json()
        return JSONResponse({"access_token": login["username"]}, 201 if login["password"] == "s3cret" else 401)

    return Starlette(routes=[Mount("/tiltyard", console), Route("/auth/token", log_in, methods=["POST"])])
