"""Commands that read submissions or act on them."""

from collections.abc import Callable
from typing import Annotated

import typer
from rich.console import RenderableType

from tiltyard.cli import cards, output, tables
from tiltyard.cli.output import JsonFlag
from tiltyard.cli.platforms import connect
from tiltyard.submission.status import Action

app = typer.Typer()

_ACTION_HELP = {
    Action.PROTECT: "Keep a live model from being deactivated or torn down. A submitter's protection expires.",
    Action.UNPROTECT: "Lift the protection.",
    Action.DEACTIVATE: "Take a model off its server and keep its artifact.",
    Action.REDEPLOY: "Serve an inactive model again.",
    Action.TEARDOWN: "Take a model off its server and give up its artifact. The record stays.",
    Action.CANCEL: "Stop a pending submission.",
}


@app.command()
def show(submission_id: str, as_json: JsonFlag = False) -> None:
    """Show a submission's record, and what it costs."""
    record = (api := connect()).record(submission_id)
    cost = api.cost(record.submission_id)
    output.result(record.public() | {"cost": cost.model_dump(mode="json")}, cards.card(record, cost))


@app.command("list")
def list_submissions(
    as_json: JsonFlag = False,
    search: Annotated[str, typer.Option(help="Part of an id, name, repo or label.")] = "",
    label: Annotated[str, typer.Option(metavar="NAME[=VALUE]", help="Only those with this label.")] = "",
) -> None:
    """List the submissions, oldest first."""

    def listing(part: list[str], _: int) -> RenderableType:
        if not part and (search or label):
            return "No submission matches. `tiltyard list` shows them all."
        return tables.listing(tables.parsed(part))

    output.long_result(connect().records_json(search, label), listing)


@app.command()
def logs(submission_id: str, as_json: JsonFlag = False) -> None:
    """Print a submission's log."""
    from tiltyard.cli.stage_board import format_log_item

    _, items = connect().record_and_log(submission_id)
    output.result([item.model_dump(mode="json") for item in items], "\n".join(map(format_log_item, items)))


@app.command()
def scale(
    submission_id: str,
    replicas: Annotated[int | None, typer.Argument(help="A fixed count, for its whole deployment.")] = None,
    least: Annotated[int | None, typer.Option("--min", help="The fewest replicas. 0: it sleeps when idle.")] = None,
    most: Annotated[int | None, typer.Option("--max", help="The most that its load may ask for.")] = None,
    idle_minutes: Annotated[float | None, typer.Option(help="Time without a request before it sleeps.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Set how many replicas a model's server has, or the range in which they follow its load."""
    from tiltyard.cli.follow import act_and_follow

    fields = {"replicas": replicas, "min_replicas": least, "max_replicas": most, "idle_minutes": idle_minutes}
    record = act_and_follow(connect(), submission_id, Action.SCALE, **fields)
    asked = "" if replicas else f". {record.submission_id} asks for {record.min_replicas} to {record.max_replicas}"
    output.result(record.public(), f"Replicas of {record.deployment_id}: {record.replicas}{asked}")


def _action_command(action: Action) -> Callable[..., None]:
    def command(submission_id: str, as_json: JsonFlag = False) -> None:
        from tiltyard.cli.follow import act_and_follow

        record = act_and_follow(connect(), submission_id, action)
        output.result(record.public(), f"{record.submission_id} is {record.status_in_words}.")

    return command


for _action, _help in _ACTION_HELP.items():
    app.command(_action.value, help=_help)(_action_command(_action))
