"""Talking to a live model."""

import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from tiltyard.cli import output
from tiltyard.cli.output import JsonFlag
from tiltyard.cli.platforms import connect
from tiltyard.errors import InputError
from tiltyard.submission.chat import USER_SENDER, ChatRequest, Turn
from tiltyard.submission.record import PublicRecord
from tiltyard.validation import parse

app = typer.Typer()

_PERSONA = "Bot is friendly and likes to talk."  # for a format that opens with one


@app.command()
def chat(
    submission_id: str,
    message: Annotated[str | None, typer.Option(help="Send this and end. Without it, the chat goes on.")] = None,
    bot_name: Annotated[str, typer.Option(help="The character's name.")] = "Bot",
    memory: Annotated[
        str | None, typer.Option(help="The persona or system message. Default: the submission's `chat_persona`.")
    ] = None,
    prompt: Annotated[str, typer.Option(help="The scene.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Talk to a live model."""
    if as_json and message is None:
        raise InputError("--json needs --message")
    api = connect()
    record = api.record(submission_id)  # refuses a wrong id before anything is typed
    if memory is None:
        memory = _persona(api.record(record.submissions[0]) if record.is_blend else record)
    history: list[Turn | dict[str, str]] = []
    for text in _typed_lines() if message is None else [message]:
        history.append({"sender": USER_SENDER, "message": text})
        request = parse(
            ChatRequest, {"memory": memory, "prompt": prompt, "bot_name": bot_name, "chat_history": history}
        )
        answer = api.chat(submission_id, request)
        history.append(Turn(sender=bot_name, message=answer.model_output.strip()))
        output.result(answer.model_dump(), f"{bot_name}: {answer.model_output.strip()}")
        cuts = [f"{answer.dropped_turns} old turns"] * bool(answer.dropped_turns)
        if cuts := cuts + [f"part of the {part.replace('_', ' ')}" for part in answer.truncated]:
            output.note(f"To fit its window, the model did not read {' and '.join(cuts)}.", "yellow")


def _persona(record: PublicRecord) -> str:
    if record.chat_persona is not None:
        return record.chat_persona
    return "" if record.formatter.chat_template_enabled or record.system_prompt else _PERSONA


def _typed_lines() -> Iterator[str]:
    output.note("Type a message. Ctrl-D ends the chat.", "dim")
    while True:
        output.stderr.print("You: ", style="bold", end="")
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.strip()
