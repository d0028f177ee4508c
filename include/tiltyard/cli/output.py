"""Results go to standard output and progress to standard error. With --json, the result is one JSON document."""

import itertools
import json
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from rich.console import Console, RenderableType
from rich.text import Text

stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_TABLE_ROWS = 1000
wants_json = False


def use_json(wanted: bool) -> bool:
    global wants_json
    wants_json = wants_json or wanted
    return wants_json


JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.", callback=use_json, is_eager=True)]


def plain(text: object, style: str = "") -> Text:
    """Users' and models' text, with nothing in it that a terminal would obey."""
    return Text(_CONTROL.sub("\N{REPLACEMENT CHARACTER}", str(text)), style=style)


def result(document: Any, readable: RenderableType) -> None:
    if wants_json:
        print(json.dumps(document, indent=2))
    elif isinstance(readable, str | Text):
        stdout.print(plain(readable) if isinstance(readable, str) else readable, soft_wrap=True)
    else:
        stdout.print(readable)


def long_result(documents: Iterator[str], table: Callable[[list[str], int], RenderableType]) -> None:
    """A list that is never whole in memory. `table` is given some of its JSON items, and how many came before."""
    if wants_json:
        json_list(documents)
        return
    for before in itertools.count(0, _TABLE_ROWS):
        if not (part := list(itertools.islice(documents, _TABLE_ROWS))) and before:
            return
        result(None, table(part, before))


def json_list(documents: Iterator[str]) -> None:
    """Through a file, so that a failure halfway leaves the error as the only document."""
    with tempfile.TemporaryFile("w+", encoding="utf-8") as draft:
        draft.writelines(f"{',' * bool(number)}\n{text}" for number, text in enumerate(documents))
        draft.seek(0)
        sys.stdout.writelines(itertools.chain("[", draft, "\n]\n"))


def json_lines(rows: Iterator[Any]) -> None:
    """With --json, a list in their place."""
    if wants_json:
        json_list(map(json.dumps, rows))
    else:
        sys.stdout.writelines(f"{json.dumps(row)}\n" for row in rows)


def note(text: str, style: str = "") -> None:
    stderr.print(plain(text, style), soft_wrap=True)


def failure(message: str) -> None:
    note(f"error: {message}", "red")
    if wants_json:
        print(json.dumps({"error": message}))


@contextmanager
def if_interrupted(explain: Callable[[], str]) -> Iterator[None]:
    """On Ctrl-C, say what becomes of the work."""
    try:
        yield
    except KeyboardInterrupt:
        note("\n" * stderr.is_terminal + (message := explain()), "yellow")
        if wants_json:
            print(json.dumps({"error": message}))
        raise typer.Exit(130) from None


@contextmanager
def working(description: str) -> Iterator[None]:
    if not stderr.is_terminal:
        note(description)
    with stderr.status(plain(description)):
        yield
