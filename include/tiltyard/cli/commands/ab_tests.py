"""Commands for A/B tests."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Group, RenderableType

from tiltyard.cli import output, tables
from tiltyard.cli.output import JsonFlag
from tiltyard.cli.platforms import connect
from tiltyard.errors import InputError
from tiltyard.submission.actions import parse_lifecycle
from tiltyard.submission.votes.study import AbTest
from tiltyard.validation import unknown_name

if TYPE_CHECKING:
    from tiltyard.api_client.api import Api

app = typer.Typer()
ab_test = typer.Typer(no_args_is_help=True, help="Hold models protected while they battle each other.")
app.add_typer(ab_test, name="ab-test")


@ab_test.command()
def start(
    name: str,
    members: Annotated[list[str], typer.Argument(help="Two or more live submissions.")],
    until: Annotated[str | None, typer.Option(help="End at this date or time. UTC, unless it has an offset.")] = None,
    battles: Annotated[int | None, typer.Option(help="End after this many battles between the members.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Protect the members until a date or a battle count, whichever comes first."""
    _run(connect(), name, members[0], action="protect", rivals=members[1:], until=until, battles=battles)


@ab_test.command()
def stop(name: str, as_json: JsonFlag = False) -> None:
    """End a test now, and release its members. Only whoever started it, or an operator, may."""
    api = connect()
    _run(api, name, _named(api, name).members[0], action="unprotect")


@ab_test.command()
def show(
    name: Annotated[str | None, typer.Argument(help="Default: all tests.")] = None, as_json: JsonFlag = False
) -> None:
    """Show the head-to-head results."""
    if name:
        _print(_named(connect(), name))
    else:
        tests = connect().ab_tests()
        output.result([test.model_dump(mode="json") for test in tests], _card(tests))


def _run(api: "Api", name: str, submission_id: str, **fields: Any) -> None:
    from tiltyard.cli.follow import await_success

    conf = parse_lifecycle({"submission_id": submission_id, "test": name, **fields})
    await_success(api, api.start("lifecycle", conf))
    _print(_named(api, conf.model_dump()["test"]))


def _named(api: "Api", name: str) -> AbTest:
    tests = {test.name: test for test in api.ab_tests()}
    if name not in tests:
        raise InputError(unknown_name("A/B test", name, tests, only_if_alike=True))
    return tests[name]


def _print(test: AbTest) -> None:
    output.result(test.model_dump(mode="json"), _card([test]))


def _card(tests: list[AbTest]) -> RenderableType:
    stops = (output.plain(f"{test.name} was stopped by {test.stopped_by}.") for test in tests if test.stopped_by)
    return Group(tables.ab_tests(tests), *stops)
