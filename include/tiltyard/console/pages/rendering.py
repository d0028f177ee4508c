"""The templates, and how they write values."""

import json
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from tiltyard.console.context import Context
from tiltyard.console.guard import airflow_root
from tiltyard.console.pages.charts import chart, in_thousands
from tiltyard.console.pages.differences import UNRESOLVED
from tiltyard.measurement.throughput import TARGET_SECONDS
from tiltyard.submission.cost import figure
from tiltyard.submission.names import short_revision
from tiltyard.submission.record import Record
from tiltyard.submission.serving_words import MEANINGS, range_in_words, ready_in_words
from tiltyard.submission.status import ScoreStatus
from tiltyard.submission.typed_text import escaped
from tiltyard.submission.votes.study import signed
from tiltyard.validation import counted


def render(ctx: Context, template: str, status_code: int = 200, **values: Any) -> HTMLResponse:
    page = _TEMPLATES.get_template(template).render(
        values, ctx=ctx, user=ctx.caller, url=partial(_url, ctx.request), run_url=partial(_run_url, ctx.request)
    )
    return HTMLResponse(page.encode(errors="replace"), status_code, {"Cache-Control": "no-store"})


def _url(request: Request, *parts: str, **query: Any) -> str:
    path = "/".join(quote(part, safe="") for part in parts)
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")}, doseq=True)
    return f"{request.scope['root_path']}/{path}{'?' if given else ''}{given}"


def _run_url(request: Request, dag_id: str, run_id: str) -> str:
    return f"{airflow_root(request)}/dags/{dag_id}/runs/{quote(run_id, safe='')}"


def _why_unmeasured(record: Record, score: str) -> str:
    status = record.score_status(score)
    if score == "profiling" and status is ScoreStatus.SUCCESS and record.throughput_3p7s_reason:
        return record.throughput_3p7s_reason
    return record.score_cause(score) or f"its measurement is {status}"


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours:,} h {minutes} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def _titled(record: Record) -> str:
    """The name with the id beside it, where there can be no markup."""
    name, submission_id = record.model_name, record.submission_id
    return name if name == submission_id else f"{name} ({submission_id})"


_TEMPLATES = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.filters.update(
    moment="{:%Y-%m-%d %H:%M} UTC".format,
    duration=_duration,
    figure=figure,
    titled=_titled,
    json=partial(json.dumps, ensure_ascii=False),  # to be read: `tojson` writes < and é as escapes
    visible=escaped,
    why_unmeasured=_why_unmeasured,
    count="{:,}".format,
    counted=counted,
    in_thousands=in_thousands,
    short_revision=short_revision,
    signed=signed,
    percent="{:.1%}".format,
    whole="{:.0f}".format,
    decimals="{:.2f}".format,
)
_TEMPLATES.globals.update(
    chart=chart,
    range_in_words=range_in_words,
    ready_in_words=ready_in_words,
    MEANINGS=MEANINGS,
    TARGET_SECONDS=TARGET_SECONDS,
    UNRESOLVED=UNRESOLVED,
    VOTES={"human": "people's votes", "judge": "a model's votes", "combined": "people's and a model's votes"},
)
