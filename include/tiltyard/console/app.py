"""The console's app: pages at the root and the API below /api."""

from importlib.metadata import version

from anyio import CapacityLimiter, Lock
from fastapi import APIRouter, FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import APIKeyHeader, HTTPBearer
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from tiltyard.console import pages
from tiltyard.console.access import Airflow
from tiltyard.console.api import arena, chat, feedback, gateway, reading, runs
from tiltyard.console.context import MODEL_THREADS
from tiltyard.console.fresh_ratings import FreshRatings
from tiltyard.console.guard import Guard, is_api, refusal
from tiltyard.errors import InputError, TiltyardError, TransientError
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import Forbidden
from tiltyard.records.battles import AlreadyVoted, UnknownBattle
from tiltyard.records.submissions import UnknownSubmission
from tiltyard.validation import TOO_DEEP, explain_each

_STATUSES: list[tuple[type[TiltyardError], int]] = [
    (Forbidden, 403),
    (UnknownSubmission, 404),
    (UnknownBattle, 404),
    (AlreadyVoted, 409),
    (InputError, 422),
    (TransientError, 503),
    (TiltyardError, 500),
]


class Refusal(BaseModel):
    error: str


def create_app(platform: Platform, airflow: Airflow) -> FastAPI:
    # FastAPI's own docs pages load their scripts from another host.
    app = FastAPI(
        title="Tiltyard", version=version("tiltyard"), openapi_url="/api/openapi.json", docs_url=None, redoc_url=None
    )
    app.state.platform, app.state.airflow, app.state.model_threads = platform, airflow, CapacityLimiter(MODEL_THREADS)
    app.state.ratings, app.state.verdict_lock = FreshRatings(platform), Lock()
    app.add_middleware(Guard, airflow=airflow)
    for kind in (TiltyardError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)

    # These two only describe the login in the OpenAPI document. The guard enforces it.
    logins = [Security(HTTPBearer(auto_error=False)), Security(APIKeyHeader(name="developer_key", auto_error=False))]
    api = APIRouter(prefix="/api", dependencies=logins, responses={"4XX": {"model": Refusal}})
    for group in (runs, reading, chat, feedback, arena, gateway):
        api.include_router(group.router)
    app.include_router(api)
    pages.install(app)
    return app


async def _explain(request: Request, error: Exception) -> Response:
    # FastAPI gives these two causes one message, which names neither.
    if isinstance(error.__cause__, RecursionError):
        status, message = 422, f"the request {TOO_DEEP}"
    elif isinstance(error, HTTPException) and isinstance(error.__cause__, ValueError):
        status, message = 422, f"the body is not valid JSON: {error.__cause__}"
    elif isinstance(error, HTTPException):
        status, message = error.status_code, str(error.detail)
    elif isinstance(error, RequestValidationError):
        status, message = 422, explain_each([{**item, "loc": item["loc"][1:]} for item in error.errors()])
    else:
        status, message = next(status for kind, status in _STATUSES if isinstance(error, kind)), str(error)
    return refusal(status, message) if is_api(request) else pages.error_page(request, status, message)
