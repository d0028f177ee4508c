"""Voting blind on a comparison's battles, in the terminal."""

import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer
from rich.console import Group
from rich.panel import Panel
from rich.table import Column, Table
from rich.text import Text

from tiltyard.cli import output
from tiltyard.cli.output import JsonFlag, plain
from tiltyard.cli.platforms import connect
from tiltyard.errors import InputError
from tiltyard.polling import POLL_SECONDS
from tiltyard.submission.votes.battle import Winner
from tiltyard.submission.votes.queue import BlindBattle
from tiltyard.validation import counted

if TYPE_CHECKING:
    from tiltyard.api_client.api import Api

app = typer.Typer()

_WINNERS: dict[str, Winner] = {"a": "left", "b": "right", "t": "tie"}
_SKIP, _QUIT = "s", "q"


@app.command()
def vote(as_json: JsonFlag = False) -> None:
    """Vote blind on the battles that `compare --judge people` has queued, until none is left."""
    api, votes = connect(), 0
    for battle in _queue(api):
        _show(battle)
        if (choice := _choice()) == _QUIT:
            break
        try:
            if choice == _SKIP:
                api.skip_battle(battle.battle_id)
            else:
                api.vote(battle.battle_id, _WINNERS[choice])
                votes += 1
        except InputError:
            output.note("That battle no longer waited: it went to another voter, or was withdrawn.", "yellow")
    output.result({"votes": votes}, f"You cast {counted(votes, 'vote')}.")


def _queue(api: "Api") -> Iterator[BlindBattle]:
    has_waited = False
    while (found := api.next_battle()).comparisons:
        if found.battle:
            output.note(f"\n{counted(found.waiting, 'battle')} in the queue", "dim")
            yield found.battle
        else:
            if not has_waited:
                output.note("Waiting for more replies, or for the verdict. Ctrl-C ends this.", "dim")
            api.require_running()
            time.sleep(POLL_SECONDS)
        has_waited = not found.battle
    output.note("Nothing waits for your vote. `tiltyard compare NEW OLD --judge people` fills the queue.")
    if not api.me().is_operator:
        output.note("You get no battles of your own models, and none on conversations from traffic.", "dim")


def _show(battle: BlindBattle) -> None:
    """Each text has a frame of its own, so that none can pass for the other side's."""
    chat = battle.conversation
    turns = [plain(chat.setting, "dim")] if chat.setting else []
    turns += [plain(f"{each.name or each.sender()}: ", "bold") + plain(each.text) for each in chat.messages]
    replies = Table(*(Column(side, ratio=1, overflow="fold") for side in "AB"), expand=True)
    replies.add_row(*(_reply(each) for each in (battle.left_reply, battle.right_reply)))
    output.stderr.print(Panel(Group(*turns)), replies)
    if battle.left_reply == battle.right_reply:
        output.note("These two replies are the same.", "dim")


def _reply(text: str | None) -> Text:
    missing = "(it failed to answer)" if text is None else "(an empty reply)"
    return plain(text) if text else plain(missing, "dim")


def _choice() -> str:
    while True:
        output.stderr.print("Which is better? a, b, t for a tie, s to skip or q to quit: ", style="bold", end="")
        choice = line.strip().lower() if (line := sys.stdin.readline()) else _QUIT
        if choice in (*_WINNERS, _SKIP, _QUIT):
            return choice
