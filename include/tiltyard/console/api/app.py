"""The app that the API's routes are added to: its guard, its shared state and its errors."""

from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import version

from anyio import CapacityLimiter
from fastapi import APIRouter, FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import APIKeyHeader, HTTPBearer
from starlette.exceptions import HTTPException

from tiltyard.console.access import Airflow
from tiltyard.console.context import MODEL_THREADS
from tiltyard.console.guard import Guard
from tiltyard.console.refusals import Code, Refusal, refusal
from tiltyard.errors import InputError, TiltyardError, TransientError
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import Forbidden
from tiltyard.records.battles import AlreadyVoted, UnknownBattle
from tiltyard.records.datasets import UnknownDataset
from tiltyard.records.submissions import UnknownSubmission
from tiltyard.validation import TOO_DEEP, refusal_of

EXPLAINED = (TiltyardError, HTTPException, RequestValidationError)
# The quickest to import come first, as a command imports them only until it has its route.
_ROUTE_MODULES = ("reading", "gateway", "feedback", "chat", "queue", "datasets", "arena", "checks", "runs", "judges")
_ANSWERS: list[tuple[type[TiltyardError], int, Code]] = [
    (Forbidden, 403, Code.FORBIDDEN),
    (UnknownSubmission, 404, Code.UNKNOWN_SUBMISSION),
    (UnknownBattle, 404, Code.UNKNOWN_BATTLE),
    (UnknownDataset, 404, Code.NOT_FOUND),
    (AlreadyVoted, 409, Code.ALREADY_VOTED),
    (InputError, 422, Code.INVALID_INPUT),
    (TransientError, 503, Code.UNAVAILABLE),
    (TiltyardError, 500, Code.FAILED),
]


def guarded_app(platform: Platform, airflow: Airflow) -> FastAPI:
    """It has no routes yet."""
    # FastAPI's own docs pages load their scripts from another host.
    app = FastAPI(
        title="Tiltyard", version=version("tiltyard"), openapi_url="/api/openapi.json", docs_url=None, redoc_url=None
    )
    app.state.platform, app.state.airflow, app.state.model_threads = platform, airflow, CapacityLimiter(MODEL_THREADS)
    app.state.refitter = None  # only a server has one, as a command or a task would end before a fit in the background
    app.add_middleware(Guard, airflow=airflow)
    for kind in EXPLAINED:
        app.add_exception_handler(kind, refuse)
    return app


def api_routers() -> Iterator[APIRouter]:
    return (import_module(f"{__package__}.{name}").router for name in _ROUTE_MODULES)


def add_routes(app: FastAPI, router: APIRouter) -> None:
    # These two only describe the login in the OpenAPI document. The guard enforces it.
    logins = [Security(HTTPBearer(auto_error=False)), Security(APIKeyHeader(name="developer_key", auto_error=False))]
    app.include_router(router, prefix="/api", dependencies=logins, responses={"4XX": {"model": Refusal}})


async def refuse(request: Request, error: Exception) -> Response:
    invalid = _as_input_error(error) if isinstance(error, RequestValidationError) else error
    return refusal(*explain(error), invalid.problems if isinstance(invalid, InputError) else ())


def _as_input_error(error: RequestValidationError) -> InputError:
    # FastAPI leaves a body of another type as bytes, and blames its fields.
    if isinstance(error.body, bytes) or any(
        item["loc"] == ("body",) and item["type"] == "missing" for item in error.errors()
    ):
        return InputError("this route needs a JSON body, with the header Content-Type: application/json")
    return refusal_of([{**item, "loc": item["loc"][1:]} for item in error.errors()])


def explain(error: Exception) -> tuple[int, str, Code | None]:
    # FastAPI gives these two causes one message, which names neither.
    if isinstance(error.__cause__, RecursionError):
        return 422, f"the request {TOO_DEEP}", None
    if isinstance(error, HTTPException) and isinstance(error.__cause__, ValueError):
        return 422, f"the body is not valid JSON: {error.__cause__}", None
    if isinstance(error, HTTPException):
        return error.status_code, str(error.detail), None
    if isinstance(error, RequestValidationError):
        return 422, str(_as_input_error(error)), None
    return next((status, str(error), code) for kind, status, code in _ANSWERS if isinstance(error, kind))
