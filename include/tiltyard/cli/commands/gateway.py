"""Commands for the gateway, its keys and an app's users."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Group

from tiltyard.cli import output, tables
from tiltyard.cli.output import JsonFlag
from tiltyard.cli.platforms import connect, local_platform
from tiltyard.errors import TransientError
from tiltyard.settings import load_settings

if TYPE_CHECKING:
    from tiltyard.records.gateway.keys import Key, NewKey

app = typer.Typer()
keys = typer.Typer(no_args_is_help=True, help="Make, list, change and revoke the gateway's keys.")
app.add_typer(keys, name="keys")

Guard = Annotated[
    bool | None, typer.Option("--guard/--no-guard", help="Send only replies that the family-friendly judge has passed.")
]
Models = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="The aliases and submission ids, or arena, that it may ask for.")
]
AnyModel = Annotated[bool, typer.Option("--any-model", help="Let it ask for any model.")]


@app.command()
def gateway(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1", as_json: JsonFlag = False
) -> None:
    """Run the OpenAI address for apps, until it is stopped. `up` runs one too."""
    from tiltyard.gateway.port import gateway_port
    from tiltyard.gateway.process import run

    with suppress(TransientError):  # it waits for a database that is away
        local_platform("gateway")
    run(settings := load_settings(), host, gateway_port(settings))


@keys.command()
def create(
    name: str,
    rate_limit: Annotated[float | None, typer.Option(help="Requests a second. Default: 50.")] = None,
    guard: Guard = None,
    models: Models = None,
    any_model: AnyModel = False,
    as_json: JsonFlag = False,
) -> None:
    """Make a key. It is shown only this once. A revoked key of this name hands on its guard and its models."""
    made = connect().create_key(name, rate_limit=rate_limit, guard=guard, models=_names(models), any_model=any_model)
    output.result(made.model_dump(), made.key)
    output.note(_in_words(made))
    output.note("Keep it now: it is not shown again.", "dim")


@keys.command()
def update(
    name: str,
    rate_limit: Annotated[float | None, typer.Option(help="Requests a second.")] = None,
    guard: Guard = None,
    models: Models = None,
    any_model: AnyModel = False,
    as_json: JsonFlag = False,
) -> None:
    """Change a key, and keep its secret. What you leave out stays as it is."""
    key = connect().update_key(name, rate_limit=rate_limit, guard=guard, models=_names(models), any_model=any_model)
    output.result(key.model_dump(mode="json"), f"{_in_words(key)} It may send {key.rate_limit:g} requests a second.")


def _names(models: list[str] | None) -> list[str] | None:
    return ",".join(models).split(",") if models else None


def _in_words(key: "Key | NewKey") -> str:
    models = f"only for {', '.join(key.models)}" if key.models else "for any model"
    return f"The key {key.name} {'is guarded' if key.guard else 'has no guard'}, and may ask {models}."


@keys.command("list")
def list_keys(as_json: JsonFlag = False) -> None:
    """List the keys, with their limits, usage and cost."""
    found = connect().list_keys()
    rows = (
        [
            *(key.name, "revoked" if key.revoked_at else f"{key.rate_limit:g}/s", key.requests, key.errors),
            *(key.prompt_tokens, key.completion_tokens, key.last_used_at and f"{key.last_used_at:%Y-%m-%d %H:%M}"),
        ]
        for key in found
    )
    table = tables.table(["Key", "Limit", "Chats", "Failed", "Tokens in", "Tokens out", "Last used"], rows)
    # More columns would not fit in 80.
    access = (output.plain(_in_words(key)) for key in found if not key.revoked_at)
    refused = (output.plain(f"Refusals of {key.name}: {key.refusals_in_words}.") for key in found if key.refusals)
    costs = {key.name: key.cost for key in found if key.cost}
    empty = "No keys yet. Try: tiltyard keys create my-app"
    shown = Group(table, "", *refused, *access, "", tables.costs("Key", costs)) if found else empty
    output.result([key.model_dump(mode="json") for key in found], shown)


@keys.command()
def revoke(name: str, as_json: JsonFlag = False) -> None:
    """Revoke a key. Every gateway refuses it within 5 seconds."""
    key = connect().revoke_key(name)
    output.result(key.model_dump(mode="json"), f"The key {key.name} is revoked.")


@app.command()
def engagement(submission_id: str, as_json: JsonFlag = False) -> None:
    """Show a model's thumbs, stopped replies, retries and conversation length in the app."""
    found = connect().engagement(submission_id)
    output.result(found.model_dump(mode="json"), tables.engagement_table({found.submission_id: found}))


@app.command()
def completions(
    submission: Annotated[str | None, typer.Option(help="Only this submission's.")] = None,
    alias: Annotated[str | None, typer.Option(help="Only those that came through this alias.")] = None,
    stopped: Annotated[bool, typer.Option("--stopped", help="Only those in which the guard stopped a reply.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write the gateway's chats to standard output as JSON Lines, with the texts that are still kept."""
    output.json_lines(connect().completions(submission, alias, stopped))


@app.command()
def forget(
    user: Annotated[str, typer.Argument(help="As the app sent it, or a login or a voter's name.")],
    as_json: JsonFlag = False,
) -> None:
    """Erase a person's texts and name. Their votes stay counted."""
    with output.working("Erasing"):
        count = connect().forget(user)
    readable = f"Erased the texts and name in {count} stored chats, and in any that are not yet written."
    output.result({"forgotten": count}, f"{readable}\nBackups that were finished before now keep their copies.")
